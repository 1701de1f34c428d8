# From the top of the repository: docker build -f docker/Dockerfile -t tanggul .

FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends cmake \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /build
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    cargo build --release --locked && cp target/release/tanggul /usr/local/bin/

FROM debian:bookworm-slim
# The certificates verify HTTPS origins and Redis. curl is for health checks.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin tanggul \
    && install -d -o tanggul -g tanggul /var/lib/tanggul \
    && install -d /etc/tanggul /usr/share/doc/tanggul
COPY --from=build /usr/local/bin/tanggul /usr/local/bin/
COPY --chmod=644 conf/tanggul.yaml /etc/tanggul/
COPY --chmod=644 LICENSE /usr/share/doc/tanggul/
USER 10001:10001
# A published port cannot reach the container's loopback.
ENV TANGGUL_ADMIN=0.0.0.0:9480
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=3s CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:9480/healthz"]
ENTRYPOINT ["tanggul"]
CMD ["run", "-c", "/etc/tanggul/tanggul.yaml"]
