//! Against Debian's PostgreSQL.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::migrations::{ALL, Migration, migrate, version};
use super::*;

const NOBODY: u32 = 65534;

pub struct Server {
    process: Child,
    folder: TempDir,
    port: u16,
}

impl Server {
    /// It has a certificate for `localhost`, and a socket in its folder.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        // PostgreSQL does not run as root.
        let user =
            Some(folder.path().metadata().unwrap().uid()).filter(|it| *it != 0).unwrap_or(NOBODY);
        let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is installed");
        let programs = versions.map(|it| it.unwrap().path().join("bin")).max().unwrap();
        let command = |name: &str| {
            let mut command = Command::new(programs.join(name));
            command.uid(user).current_dir(&folder).args(["-D", "data"]).stderr(Stdio::null());
            command
        };
        let made =
            command("initdb").args(["--username=kanon", "--encoding=UTF8", "--no-sync"]).output();
        assert!(made.unwrap().status.success());
        let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        for (name, pem) in
            [("server.crt", own.cert.pem()), ("server.key", own.signing_key.serialize_pem())]
        {
            let path = folder.path().join("data").join(name);
            fs::write(&path, pem).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            std::os::unix::fs::chown(path, Some(user), None).unwrap();
        }
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = command("postgres");
        server
            .args(["-F", "-l", "-h", "127.0.0.1", "-p", &port.to_string(), "-k"])
            .arg(folder.path());
        let mut server = Self { process: server.spawn().unwrap(), folder, port };
        let state = server.folder.path().join("data/postmaster.pid");
        while !fs::read_to_string(&state).unwrap_or_default().contains("ready") {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }

    pub fn url(&self) -> DatabaseUrl {
        self.url_with("127.0.0.1", "")
    }

    fn url_with(&self, host: &str, query: &str) -> DatabaseUrl {
        format!("postgres://kanon@{host}:{}/postgres?{query}", self.port).parse().unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Unlike SIGKILL, this also ends its children and frees its shared memory.
        Command::new("sh")
            .args(["-c", &format!("kill -QUIT {}", self.process.id())])
            .status()
            .unwrap();
        self.process.wait().unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn replicas_migrate_together_and_a_later_version_keeps_the_rows() {
    let server = Server::start();
    let url = &server.url();
    assert!(matches!(Session::for_reading(url).await, Err(DatabaseError::Empty)));
    let (first, second) = tokio::join!(Session::for_writing(url), Session::for_writing(url));
    let (client, _) = (&mut first.unwrap().client, second.unwrap());
    client.batch_execute(include_str!("../../fixtures/database-v1.sql")).await.unwrap();

    let later = |sql, needs| [ALL, &[Migration { sql, needs }]].concat();
    let broken = later("DELETE FROM kanon_decisions; SELECT nonsense", 1);
    migrate(client, &broken).await.unwrap_err();
    assert_eq!(version(client, ALL).await.unwrap(), ALL.len());
    let mut added = later("ALTER TABLE kanon_decisions ADD note text", 1);
    for _ in 0..2 {
        migrate(client, &added).await.unwrap();
    }
    assert_eq!(client.query("SELECT note FROM kanon_decisions", &[]).await.unwrap().len(), 1);
    Session::for_writing(url).await.expect("this release can go on");

    added.push(Migration { sql: "SELECT 1", needs: 3 });
    migrate(client, &added).await.unwrap();
    assert!(matches!(Session::for_writing(url).await, Err(DatabaseError::Newer(3))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_servers_certificate_and_name_are_verified() {
    let server = Server::start();
    let trusted = format!("sslrootcert={}/data/server.crt", server.folder.path().display());
    let session = Session::connect(&server.url_with("localhost", &trusted)).await.unwrap();
    let is_encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert!(session.client.query_one(is_encrypted, &[]).await.unwrap().get::<_, bool>(0));
    for url in
        [server.url_with("127.0.0.1", &trusted), server.url_with("localhost", "sslmode=require")]
    {
        let error = Session::connect(&url).await.err().unwrap().to_string();
        assert!(error.contains("certificate") && error.contains("sslrootcert=FILE"), "{error}");
    }
}
