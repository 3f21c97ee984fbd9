//! NATS and the stream of changes, reached as another tool would reach them.

use async_nats::jetstream::stream::{Config, StorageType};
use async_nats::{ConnectOptions, jetstream};
use troupe_bus::Login;
use troupe_bus::accounts::{Account, Permit};
use troupe_bus::tls::Trust;
use troupe_model::store::CHANGES_STREAM;

use super::{Api, Host, block_on};

pub fn nats_options(login: &Login) -> ConnectOptions {
    let tls = Trust::bundle(login.ca.as_bytes()).unwrap().client().unwrap().with_no_client_auth();
    ConnectOptions::with_credentials(&login.credentials_file()).unwrap().tls_client_config(tls)
}

impl Host {
    pub async fn jetstream(&self) -> Result<jetstream::Context, async_nats::Error> {
        let login = self.accounts().login(Account::Control, &Permit::default())?;
        Ok(jetstream::new(nats_options(&login).connect(&login.url).await?))
    }

    /// One host keeps the stream in memory. This gives it files, as it has on several hosts or on an outside server.
    pub fn up_with_stream_in_files(&self) -> Api {
        self.up();
        // NATS runs on, with no publisher to make the stream again between the two steps.
        self.kill("troupe");
        block_on(async {
            let context = self.jetstream().await.unwrap();
            let config = context.get_stream(CHANGES_STREAM).await.unwrap().cached_info().config.clone();
            context.delete_stream(CHANGES_STREAM).await.unwrap();
            context.create_stream(Config { storage: StorageType::File, ..config }).await.unwrap();
        });
        self.up()
    }
}
