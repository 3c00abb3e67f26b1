# A static kanon, with CA certificates and time zones and nothing else. docs/install.md has the command.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
# What `kanon version` prints.
ARG KANON_BUILD_TIME
ARG KANON_BUILD_COMMIT
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    binary=$(packaging/static-binary) && cp "$binary" /kanon

FROM scratch
LABEL org.opencontainers.image.title=kanon org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /usr/share/zoneinfo /usr/share/zoneinfo
COPY --from=build /kanon /usr/local/bin/kanon
COPY LICENSE /usr/share/doc/kanon/LICENSE
ENV PATH=/usr/local/bin
USER 65534:65534
# Fails the build if the binary needs a library that is not here.
RUN ["kanon", "version"]
ENTRYPOINT ["kanon"]
