//! The byte stream on its own, between two ends on a real server.

use std::io::{Read, Write};

use accelbus_bus::{
    Access, Bus,
    credentials::{Credentials, Role},
    stream::Stream,
};
use accelbus_protocol::{Caller, Error, stream::Subjects};

use crate::lab::Lab;

async fn both_ends(lab: &Lab) -> [Stream; 2] {
    let credentials = Credentials::read(&lab.path("state/admin.creds")).unwrap();
    let access = Access { server: lab.url(), credentials: Some(credentials) };
    let bus = Bus::connect(&access, &Role::User(Caller::admin())).await.unwrap();
    let end = |incoming: &str, outgoing: &str| {
        bus.open_stream(Subjects { incoming: incoming.into(), outgoing: outgoing.into() })
    };
    [end("near", "far").await.unwrap(), end("far", "near").await.unwrap()]
}

#[tokio::test]
async fn a_writer_waits_for_a_slow_reader_and_can_still_read_after_it_has_finished() {
    let lab = Lab::with("--without agent").await;
    let [near, far] = both_ends(&lab).await;
    // This is more than a NATS server holds for a reader that does not read.
    let sent: Vec<u8> = (0..100_000_000_u32).map(|at| (at % 251) as u8).collect();
    let expected = sent.clone();

    let writer = near.run(move |mut near| {
        let mut answer = String::new();
        near.write_all(&sent)
            .and(near.finish())
            .and(near.read_to_string(&mut answer))
            .map_err(Error::internal)?;
        Ok(answer)
    });
    let reader = far.run(move |mut far| {
        std::thread::sleep(std::time::Duration::from_secs(1));
        let mut received = Vec::new();
        far.read_to_end(&mut received).map_err(Error::internal)?;
        write!(far, "{}", received == expected).and(far.finish()).map_err(Error::internal)
    });

    assert_eq!(tokio::join!(writer, reader), (Ok("true".into()), Ok(())));
}

#[tokio::test]
async fn an_end_that_is_given_up_is_an_error_for_its_reader_and_not_the_end_of_the_data() {
    let lab = Lab::with("--without agent").await;
    let [near, far] = both_ends(&lab).await;

    let writer =
        near.run(|mut near| near.write_all(b"half").and(near.flush()).map_err(Error::internal));
    let reader = far.run(|mut far| {
        let mut received = Vec::new();
        Ok((far.read_to_end(&mut received).is_err(), received))
    });

    assert_eq!(tokio::join!(writer, reader), (Ok(()), Ok((true, b"half".to_vec()))));
}
