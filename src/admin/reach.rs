//! Finds out whether an order has reached every node.

use serde::Serialize;

use super::question::Question;
use super::{failure, json};
use crate::fleet::Member;
use crate::node::{Node, Spread};
use crate::plain_http::Response;

const ONLY_HERE: &str = "done on this node only, since Redis is out of reach; the others follow when it is back";

#[derive(Serialize)]
struct Reported<'a, T> {
    #[serde(flatten)]
    outcome: &'a T,
    /// Only if some node may lack the order.
    #[serde(flatten)]
    shortfall: Option<Shortfall>,
}

#[derive(Serialize)]
struct Shortfall {
    partial: String,
    missed: Vec<String>,
}

/// The answer to an order that has been carried out here. It says which nodes have not confirmed it.
pub async fn report(node: &Node, spread: Spread, status: u16, outcome: &impl Serialize) -> Response {
    let answers = match spread {
        Spread::Pending => Err(node.members()),
        _ => Question::Confirm.ask::<bool>(node).await,
    };
    let name = |member: Member| member.announcement.name;
    let shortfall = match answers {
        Err(members) => {
            Some(Shortfall { partial: ONLY_HERE.to_owned(), missed: members.into_iter().map(name).collect() })
        }
        Ok(answers) => {
            let all = answers.len() + 1;
            let missed: Vec<_> = answers.into_iter().filter(|(_, it)| it.is_none()).map(|(it, _)| name(it)).collect();
            let (done, names) = (all - missed.len(), missed.join(", "));
            let partial =
                format!("done on {done} of {all} nodes, with no word from {names}; a node catches up when it is back");
            (done < all).then_some(Shortfall { partial, missed })
        }
    };
    json(status, &Reported { outcome, shortfall })
}

/// The same, but a 503 if Redis does not have the order.
pub async fn require(node: &Node, spread: Spread, status: u16, outcome: &impl Serialize) -> Result<Response, Response> {
    if spread == Spread::Pending {
        Err(failure(503, ONLY_HERE))
    } else {
        Ok(report(node, spread, status, outcome).await)
    }
}
