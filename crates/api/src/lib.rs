//! The resource types, their CRDs, and Kubernetes' own schemas.
