//! Solves challenges for the WordPress drill's 500 browsers, which Python is too slow for.
//!
//! It reads a challenge and its bits from each line, and prints the nonces.

use std::error::Error;

use ring::digest::{SHA256, digest};

const PUZZLES: u32 = 8;

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let (challenge, bits) = line.split_once(' ').ok_or("expected a challenge and its bits")?;
        let (mut input, bits) = ([0; 40], bits.parse()?);
        hex::decode_to_slice(challenge, &mut input[..32])?;
        let mut solves = |puzzle: u32, nonce: u32| {
            input[32..].copy_from_slice(&(u64::from(puzzle) << 32 | u64::from(nonce)).to_be_bytes());
            u32::from_be_bytes(digest(&SHA256, &input).as_ref().as_chunks().0[0]).leading_zeros() >= bits
        };
        let nonces = (0..PUZZLES).filter_map(|puzzle| (0..u32::MAX).find(|nonce| solves(puzzle, *nonce)));
        println!("{}", nonces.map(|nonce| nonce.to_string()).collect::<Vec<_>>().join("."));
    }
    Ok(())
}
