//! Algorithms, rules, and several engines as one fleet.
