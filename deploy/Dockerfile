# One image for every role. Build it from the top of the repository:
#   docker build --file deploy/Dockerfile --tag localhost/troupe .
ARG BASE=debian:bookworm-slim

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends protobuf-compiler libprotobuf-dev
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked --bin troupe && mv target/dist/troupe /troupe

FROM $BASE
# Only a node needs more than the certificates. The shims and plugins that it never calls are removed.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates containerd containernetworking-plugins iproute2 iptables mount nftables runc \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/* /usr/bin/containerd-shim /usr/bin/containerd-shim-runc-v1 \
    && find /usr/lib/cni -type f ! -name bridge ! -name host-local ! -name loopback ! -name portmap -delete \
    && useradd --uid 65532 --user-group --no-log-init --home-dir /var/lib/troupe troupe \
    && install --directory --owner troupe --group troupe --mode 700 /var/lib/troupe
COPY deploy/image/ /usr/local/bin/
COPY --from=build /troupe /usr/local/bin/
ENV TROUPE_DATA_DIR=/var/lib/troupe TROUPE_HEALTH_LISTEN=0.0.0.0:8081
USER 65532:65532
HEALTHCHECK --interval=3s --timeout=5s --start-period=60s CMD ["troupe-ready"]
ENTRYPOINT ["troupe"]
CMD ["--help"]
