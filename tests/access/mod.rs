//! Who may do what.
//!
//! `operations`, `subjects` and `routes` are the table. Its cells say what is meant to happen, and
//! nothing in them follows from the product's declarations, which only say what needs a row.

mod actor;
mod operations;
mod restored_users;
mod revocation;
mod root;
mod routes;
mod scene;
mod services;
mod subjects;
mod table;

use scene::Scene;
pub use services::released_credential;

#[tokio::test]
async fn each_kind_of_caller_gets_what_the_table_says_of_every_operation_subject_and_route() {
    let mut scene = Scene::set().await;

    let mut wrong = routes::check(&scene).await;
    wrong.extend(operations::check(&mut scene).await);
    wrong.extend(subjects::check(&mut scene).await);

    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
