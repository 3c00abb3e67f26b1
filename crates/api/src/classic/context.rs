use kanon_value::{Str, Value};

use crate::typed::Literal::Text;

enumerations! {
    /// An HTTP method.
    pub enum Method {
        Get = "GET",
        Post = "POST",
    }

    /// A source of registry credentials.
    pub enum CredentialProvider {
        Default = "default",
        Amazon = "amazon",
        Azure = "azure",
        Google = "google",
        Github = "github",
    }
}

records! {
    /// A named value from exactly one source, loaded on first use.
    #[constraint(ExactlyOne("configMap", "apiCall", "imageRegistry", "variable", "globalReference"))]
    pub struct ContextEntry {
        /// The variable's name.
        #[field(required)]
        pub name: Str,
        pub config_map: Option<ConfigMapReference>,
        pub api_call: Option<ContextApiCall>,
        pub image_registry: Option<ImageRegistry>,
        pub variable: Option<Variable>,
        pub global_reference: Option<GlobalReference>,
    }

    /// Reads a ConfigMap.
    pub struct ConfigMapReference {
        /// Its name.
        #[field(required)]
        pub name: Str,
        /// Its namespace.
        pub namespace: Str,
    }

    /// Calls the API server or another service.
    pub struct ContextApiCall {
        #[field(inline)]
        pub call: ApiCall,
        /// Picks a part of the response.
        pub jmes_path: Str,
        /// Used if the call fails.
        pub default: Option<Value>,
    }

    /// A request, to either `urlPath` or `service`.
    pub struct ApiCall {
        /// A path on the API server, such as `/api/v1/namespaces`.
        pub url_path: Str,
        pub service: Option<ServiceCall>,
        /// The HTTP method.
        #[field(default(Text("GET")))]
        pub method: Method,
        /// The fields of a POST's JSON body.
        pub data: Vec<RequestData>,
    }

    /// A service that answers in JSON.
    pub struct ServiceCall {
        /// The URL to call.
        #[field(required)]
        pub url: Str,
        /// PEM certificates to trust.
        pub ca_bundle: Str,
        /// Headers to send.
        pub headers: Vec<HttpHeader>,
    }

    /// An HTTP header.
    pub struct HttpHeader {
        /// Its name.
        #[field(required)]
        pub key: Str,
        /// Its value.
        #[field(required)]
        pub value: Str,
    }

    /// A field of a request's body.
    pub struct RequestData {
        /// Its name.
        #[field(required)]
        pub key: Str,
        /// Its value.
        #[field(required)]
        pub value: Value,
    }

    /// Reads an image's manifest and configuration.
    pub struct ImageRegistry {
        /// The image.
        #[field(required)]
        pub reference: Str,
        /// Picks a part of the data.
        pub jmes_path: Str,
        pub image_registry_credentials: Option<ImageRegistryCredentials>,
    }

    /// How to reach a registry.
    #[derive(Hash)]
    pub struct ImageRegistryCredentials {
        /// Allows plain HTTP, and a certificate that is not trusted.
        pub allow_insecure_registry: bool,
        /// Credential helpers to ask.
        pub providers: Vec<CredentialProvider>,
        /// Names of image pull Secrets.
        pub secrets: Vec<Str>,
    }

    /// A value that is given or computed.
    pub struct Variable {
        /// Any value. It may use variables.
        pub value: Option<Value>,
        /// Evaluated on `value`, or else on the context.
        pub jmes_path: Str,
        /// Used if there is no result.
        pub default: Option<Value>,
    }

    /// Reads a GlobalContextEntry.
    pub struct GlobalReference {
        /// Its name, or `name.projection`.
        #[field(required)]
        pub name: Str,
        /// Picks a part of the data.
        pub jmes_path: Str,
    }
}
