//! `tanggul bans`.

use super::arguments::{Admin, BansCommand};
use super::client::segment;
use super::counted;
use super::failure::Failure;
use super::table::{table, time_left};
use crate::admin::{BanEntry, BanRequest, Lifted};

pub fn run(admin: &Admin, command: BansCommand) -> Result<(), Failure> {
    match command {
        BansCommand::List => admin.show("GET", "bans", None, |bans: Vec<BanEntry>| match bans.len() {
            0 => "No bans are in force.".to_owned(),
            _ => listing(bans),
        }),
        BansCommand::Add { client, length, reason } => {
            let order = serde_json::to_value(BanRequest { client, length, reason }).ok();
            admin.show("POST", "bans", order, |ban: BanEntry| listing(vec![ban]))
        }
        BansCommand::Remove { client } => {
            admin.show("DELETE", &format!("bans/{}", segment(&client)), None, |answer: Lifted| {
                let lifted = counted(answer.lifted, "ban");
                match answer.still_covered_by.first() {
                    Some(wider) => format!("Lifted {lifted}. The ban on {wider} still covers it."),
                    None => format!("Lifted {lifted}."),
                }
            })
        }
    }
}

fn listing(bans: Vec<BanEntry>) -> String {
    let row = |ban: BanEntry| {
        let step = if ban.step == 0 { "-".to_owned() } else { ban.step.to_string() };
        [ban.client.clone(), step, ban.expires_at.to_string(), time_left(ban.expires_at), ban.cause()]
    };
    table(["CLIENT", "STEP", "EXPIRES", "LEFT", "REASON"], bans.into_iter().map(row))
}
