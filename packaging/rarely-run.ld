/* Linux maps code in runs of 64 KiB or more, so code that a server rarely runs is kept apart from the rest. */
SECTIONS {
  .text.rare : {
    *(
      /* The command line, lints, and backtraces. */
      .text._ZN5kanon* .text.*kanon..* .text.*kanon_advisor* .text.*kanon_offline* .text.*kanon_compare*
      .text.*annotate_snippets* .text.*clap_complete* .text.*clap_mangen* .text.*indicatif* .text.*rayon* .text.*similar* .text.*addr2line* .text.*gimli*
      .text.*rustc_demangle*
      /* Registries, signatures, and cloud logins. */
      .text.*kanon_images* .text.*sigstore* .text.*reqsign* .text.*quick_xml* .text.*coset* .text.*ciborium*
      .text.*x509_cert* .text.*cms..* .text._ZN3der* .text.*$u20$der..* .text.*jsonpath_rust* .text.*pest*
      /* The store of decisions, and reading them. */
      .text.*postgres* .text.*kanon_decisions*history*
      /* OTLP export. */
      .text.*opentelemetry* .text.*tonic* .text.*prost*
      .text.unlikely.*
    )
  }
} INSERT AFTER .text;
