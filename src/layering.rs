//! Holds the source to the rules on imports in `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use syn::{Item, UseTree};

/// A module or an item, by its path from the crate's root.
type Name = Vec<String>;

/// Each module's imports, by the name that it knows them under. Tests are left out.
struct Imports(BTreeMap<Name, Vec<Import>>);

struct Import {
    local: String,
    path: Name,
    is_reexport: bool,
}

fn root() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR"))
}

impl Imports {
    fn read() -> Self {
        let mut imports = Imports(BTreeMap::new());
        imports.add(Vec::new(), &root().join("src/lib.rs"));
        imports
    }

    fn add(&mut self, module: Name, file: &Path) {
        let mut found = Vec::new();
        for item in syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items {
            match item {
                Item::Use(item) => {
                    flatten(&item.tree, module.clone(), !matches!(item.vis, syn::Visibility::Inherited), &mut found)
                }
                Item::Mod(item) if item.content.is_none() && !item.attrs.iter().any(|it| it.path().is_ident("cfg")) => {
                    let name = item.ident.to_string();
                    let flat = file.with_file_name(format!("{name}.rs"));
                    let child = if flat.exists() { flat } else { file.with_file_name(&name).join("mod.rs") };
                    self.add([&module[..], &[name]].concat(), &child);
                }
                _ => {}
            }
        }
        self.0.insert(module, found);
    }

    /// The module that defines what `path` names, behind any re-exports.
    fn definer(&self, path: &[String]) -> Name {
        let depth = (0..=path.len()).rfind(|depth| self.0.contains_key(&path[..*depth])).unwrap();
        match self.0[&path[..depth]].iter().find(|import| Some(&import.local) == path.get(depth) && import.path != path)
        {
            Some(import) if import.is_reexport => self.definer(&import.path),
            _ => path[..depth].to_vec(),
        }
    }

    fn used_by(&self, module: &Name) -> BTreeSet<Name> {
        let used = self.0[module].iter().filter(|import| !import.is_reexport).map(|import| self.definer(&import.path));
        used.filter(|used| used != module && !used.is_empty()).collect()
    }
}

/// A path into another crate comes out as an item of the importing module, and so counts for nothing.
fn flatten(tree: &UseTree, mut path: Name, is_reexport: bool, out: &mut Vec<Import>) {
    let mut enter = |name: String| match name.as_str() {
        "crate" => path.clear(),
        "super" => drop(path.pop()),
        "self" => {}
        _ => path.push(name),
    };
    match tree {
        UseTree::Path(tree) => {
            enter(tree.ident.to_string());
            flatten(&tree.tree, path, is_reexport, out);
        }
        UseTree::Name(syn::UseName { ident: local @ ident })
        | UseTree::Rename(syn::UseRename { ident, rename: local, .. }) => {
            enter(ident.to_string());
            out.push(Import { local: local.to_string(), path, is_reexport });
        }
        UseTree::Glob(_) => out.push(Import { local: String::new(), path, is_reexport }),
        UseTree::Group(group) => {
            for tree in &group.items {
                flatten(tree, path.clone(), is_reexport, out);
            }
        }
    }
}

#[test]
fn a_module_imports_only_from_the_rows_below_its_own() {
    let docs = std::fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let table = docs.lines().skip_while(|line| !line.starts_with("| Module")).take_while(|line| line.starts_with('|'));
    let rows: Vec<&str> = table.map(|row| row.split('|').nth(1).unwrap()).collect();
    let row = |module: &Name| rows.iter().position(|row| row.contains(&format!("`{}`", module[0])));
    let imports = Imports::read();

    for module in imports.0.keys().filter(|module| module.first().is_some_and(|top| top != "bench")) {
        assert!(row(module).is_some(), "{module:?} has no row");
        for used in imports.used_by(module) {
            assert!(used[0] == module[0] || row(&used) > row(module), "{module:?} imports {used:?}");
        }
    }
}

#[test]
fn the_files_of_the_requests_path_form_no_circle() {
    let imports = Imports::read();
    let is_held = |module: &&Name| {
        ["proxy", "listener", "downstream", "engine"].iter().any(|top| module.first().is_some_and(|own| own == top))
    };
    let mut left: BTreeMap<_, _> =
        imports.0.keys().filter(is_held).map(|module| (module.clone(), imports.used_by(module))).collect();
    assert!(left.values().flatten().count() > 200, "the imports were not found");

    // What imports none of the others, or is imported by none, is in no circle.
    while let Some(free) = left.keys().find(|module| {
        !left[*module].iter().any(|used| left.contains_key(used)) || !left.values().any(|used| used.contains(*module))
    }) {
        left.remove(&free.clone());
    }

    assert!(
        left.is_empty(),
        "these import each other: {:?}",
        left.keys().map(|module| module.join("::")).collect::<Vec<_>>()
    );
}
