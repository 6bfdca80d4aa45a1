//! The deployment of `docker-compose.yml`. The tests that need Docker are run by `scripts/dev compose`.

mod failover;
mod init;
mod single;
mod stack;
mod tls;
