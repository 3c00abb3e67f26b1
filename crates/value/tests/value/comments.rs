use kanon_value::{Document, Source};

fn documents(text: &str) -> Vec<Document> {
    Source::new("test", text).unwrap().documents().map(Result::unwrap).collect()
}

fn comments(document: &Document) -> Vec<String> {
    document.comments().iter().map(|(path, text)| format!("{path}|{text}")).collect()
}

#[test]
fn a_comment_is_about_what_is_on_its_line_or_below_it() {
    let text = r#"# licence
---
#  indented
a: 1 # é
# above b
b: # beside b
  # above the item
  - c: "no # comment" # beside the item
    d: | # beside the block
      # text
    # above e
    e: [x, y] #tight
  - f#g
  - # below the dash
    h: [
      i, # beside i
      'j # k']
# last
"#;
    let expected = [
        "|licence",
        "| indented",
        "a|é",
        "b|above b",
        "b|beside b",
        "b[0]|above the item",
        "b[0]|beside the item",
        "b[0].d|beside the block",
        "b[0].e|above e",
        "b[0].e|tight",
        "b[2]|below the dash",
        "b[2].h[0]|beside i",
        "|last",
    ];
    assert_eq!(comments(&documents(text)[0]), expected);
    assert_eq!(comments(&documents(&text.replace('\n', "\r\n"))[0]), expected);
}

#[test]
fn documents_and_the_items_of_a_list_have_their_own_comments() {
    let list = "kind: List\nitems:\n# one\n- a: 1\n- a: 2\n  b: 3 # two";
    let documents = documents(&format!("a: 1\n# first\n---\n{list}"));
    assert_eq!(comments(&documents[0]), ["|first"]);
    assert_eq!(comments(&documents[1]), ["items[0]|one", "items[1].b|two"]);
    let items: Vec<_> = documents[1].items().iter().map(comments).collect();
    assert_eq!(items, [["|one"], ["b|two"]]);
}

#[test]
fn a_long_run_of_comments_is_kept_whole() {
    let text = format!("a:\n{}- b\n", "# c\n".repeat(2000));
    assert_eq!(comments(&documents(&text)[0]), ["a[0]|c"; 2000]);
}
