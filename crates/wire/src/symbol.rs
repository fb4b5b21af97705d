//! Kernel names, as people read them.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

use crate::daemon::MAX_SHORT_NAME_BYTES;

/// For a thread that demangles, which recurses deeply.
pub const STACK_BYTES: usize = 32 << 20;

/// `None` for a name that is not C++.
pub fn demangle(mangled: &str) -> Option<String> {
    /// Substitutions let a short name expand without bound.
    struct Bounded(String);
    impl fmt::Write for Bounded {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            self.0.push_str(text);
            if self.0.len() > 64 << 10 { Err(fmt::Error) } else { Ok(()) }
        }
    }

    // A plain name such as `f` would pass for a type.
    mangled.starts_with("_Z").then_some(())?;
    // The default depth is too little for the templates of PyTorch and CUTLASS.
    let symbol = Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(256));
    let options = DemangleOptions::new().no_return_type().recursion_limit(256);
    let mut name = Bounded(String::new());
    symbol.ok()?.structured_demangle(&mut name, &options).ok()?;
    Some(name.0)
}

/// For a label: without parameters and namespaces, and cut to [`MAX_SHORT_NAME_BYTES`]. Template
/// arguments stay, since they are what tells one of PyTorch's element-wise kernels from the next.
pub fn shorten(mangled: &str) -> String {
    const CUT: &str = "...";
    let mut name = match demangle(mangled) {
        Some(whole) => without_namespaces(without_parameters(&whole)),
        None => mangled.to_owned(),
    };
    if name.len() > MAX_SHORT_NAME_BYTES {
        name.truncate(name.floor_char_boundary(MAX_SHORT_NAME_BYTES - CUT.len()));
        name.push_str(CUT);
    }
    name
}

fn without_parameters(name: &str) -> &str {
    let mut depth = 0;
    let opening = name.bytes().rposition(|byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    opening.filter(|_| name.ends_with(')')).map_or(name, |at| &name[..at])
}

fn without_namespaces(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let mut short = String::new();
    for part in name.split_inclusive("::") {
        let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        let scope = part.strip_suffix("::").filter(|scope| scope.ends_with(is_in_word));
        short.push_str(scope.map_or(part, |scope| scope.trim_end_matches(is_in_word)));
    }
    short
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_mangled_names_are_demangled() {
        assert_eq!(demangle("_Z4spinILi3EEvPf").unwrap(), "spin<3>(float*)");
        assert_eq!(["f", "triton_poi_fused_0", "_Z"].map(demangle), [None, None, None]);
    }

    #[test]
    fn a_deeply_nested_name_is_left_as_it_is() {
        let reader = std::thread::Builder::new().stack_size(STACK_BYTES);
        let nested =
            || ["P", "1aI", "PF"].map(|part| demangle(&format!("_Z1f{}i", part.repeat(5000))));
        assert_eq!(reader.spawn(nested).unwrap().join().unwrap(), [None, None, None]);
    }

    #[test]
    fn a_short_name_keeps_what_tells_kernels_apart() {
        let add = "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEE\
                   St5arrayIPcLm3EEEEviT0_T1_";
        assert!(
            shorten(add).starts_with("vectorized_elementwise_kernel<4, CUDAFunctor_add<float>")
        );
        assert_eq!(shorten("_ZN2at4cuda12_GLOBAL__N_111spin_kernelEl"), "spin_kernel");
        assert_eq!(shorten("_Z5applyPFviE"), "apply");
        assert_eq!(shorten("triton_poi_fused_0"), "triton_poi_fused_0");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_name_comes_out_short(name in "(_Z)?([NIEPFvi1-3a-c():é]{0,12}|.{0,200})") {
            prop_assert!(shorten(&name).len() <= MAX_SHORT_NAME_BYTES);
        }
    }
}
