use kanon_value::{FieldPath, Map, Value};

/// The operations that turn `before` into `after`.
pub fn diff(before: &Value, after: &Value) -> Vec<Value> {
    let mut differ = Differ::default();
    differ.compare(before, after);
    differ.operations
}

#[derive(Default)]
struct Differ {
    path: FieldPath,
    operations: Vec<Value>,
}

impl Differ {
    fn compare(&mut self, before: &Value, after: &Value) {
        match (before, after) {
            _ if before == after => {}
            (Value::Map(before), Value::Map(after)) => {
                for key in before.keys().filter(|key| !after.contains_key(key)) {
                    self.emit("remove", &self.path.join(key.clone()), None);
                }
                for (key, new) in after.iter() {
                    self.path.push(key.clone());
                    match before.get(key) {
                        Some(old) => self.compare(old, new),
                        None => self.emit("add", &self.path.clone(), Some(new)),
                    }
                    self.path.pop();
                }
            }
            (Value::List(before), Value::List(after)) => self.compare_lists(before, after),
            _ => self.emit("replace", &self.path.clone(), Some(after)),
        }
    }

    /// Leaves a common tail alone, so that an element put in front is one operation.
    fn compare_lists(&mut self, before: &[Value], after: &[Value]) {
        let tail =
            before.iter().rev().zip(after.iter().rev()).take_while(|(old, new)| old == new).count();
        let (old_end, new_end) = (before.len() - tail, after.len() - tail);
        for (index, new) in after.iter().enumerate().take(new_end) {
            self.path.push(index);
            match before.get(index).filter(|_| index < old_end) {
                Some(old) => self.compare(old, new),
                None => self.emit("add", &self.path.clone(), Some(new)),
            }
            self.path.pop();
        }
        for index in (new_end..old_end).rev() {
            self.emit("remove", &self.path.join(index), None);
        }
    }

    fn emit(&mut self, operation: &str, path: &FieldPath, value: Option<&Value>) {
        let fields = [("op", operation.into()), ("path", path.pointer().into())];
        self.operations.push(
            fields
                .into_iter()
                .chain(value.map(|value| ("value", value.clone())))
                .collect::<Map>()
                .into(),
        );
    }
}
