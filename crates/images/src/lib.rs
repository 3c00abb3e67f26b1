//! Registries and image signatures: cosign, Sigstore bundles and Notary.
