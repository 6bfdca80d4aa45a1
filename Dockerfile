# The one image of every part of Accelbus: see docs/deployment.md.
ARG RUST_IMAGE=rust:1-bookworm
ARG DEBIAN_IMAGE=debian:bookworm-slim

FROM ${RUST_IMAGE} AS build
# A binary in the build context, to be taken in place of compiling one. An argument and not a stage,
# since the classic builder runs every stage.
ARG PREBUILT=
WORKDIR /source
COPY . .
RUN if [ -n "$PREBUILT" ]; then ln -s "$PWD/$PREBUILT" /accelbus; \
    else cargo build --locked --release --package accelbus && mv target/release/accelbus / && rm -r target; fi

FROM ${DEBIAN_IMAGE}
# For the price catalogs and the providers, which are reached over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
# A new volume takes its owner from the folder that it covers, so the services need not start as root.
# No user's name starts with an underscore, so no job gets the services' account.
RUN echo '_accelbus:x:10001:10001::/var/empty:/bin/sh' >>/etc/passwd \
    && echo '_accelbus:x:10001:' >>/etc/group \
    && mkdir -p /var/empty /var/lib/accelbus && cd /var/lib/accelbus \
    && install -d -o 10001 -g 10001 -m 700 admin tls nats postgres inventory tracker mapper renter web agent \
    && install -d -o 10001 -g 10001 -m 711 . && install -d -m 711 outputs
COPY deploy/compose/bin/ /usr/local/bin/
COPY --from=build /accelbus /usr/local/bin/accelbus
ENV ACCELBUS_HOME=/var/lib/accelbus
USER 10001:10001
CMD ["accelbus", "--help"]
