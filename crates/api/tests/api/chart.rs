//! The Helm chart holds the CRDs as files. `KANON_BLESS=1` writes them again.

use std::fs;
use std::path::Path;

use kanon_api::crd;

#[test]
fn the_chart_has_the_current_crds() {
    let chart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../charts/kanon");
    for (folder, crds) in [("charts/crds/files", crd::crds()), ("files", crd::open_reports_crds())]
    {
        for definition in crds {
            let path = chart
                .join(folder)
                .join(format!("{}.json", definition.str_at(&["metadata", "name"])));
            let text = format!("{definition}\n");
            if std::env::var_os("KANON_BLESS").is_some() {
                fs::write(&path, &text).unwrap();
            }
            let is_current = fs::read_to_string(&path).is_ok_and(|stored| stored == text);
            assert!(
                is_current,
                "{} is out of date: run this test with KANON_BLESS=1",
                path.display()
            );
        }
    }
}
