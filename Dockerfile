FROM debian:bookworm-slim AS build
WORKDIR /src
COPY . .
# With CI set, ./dev stops at a library that it cannot install, rather than going on without it.
RUN CI=true ./dev package \
    && mkdir -p /image/usr/bin /image/usr/share/doc/whylate \
    && mkdir -m 1777 /image/tmp \
    && tar -xzf build/dist/whylate-*.tar.gz --strip-components=1 -C /image/usr/share/doc/whylate \
    && mv /image/usr/share/doc/whylate/whylate /image/usr/bin/

# The program is fully static, so the image needs nothing else.
FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
EXPOSE 8080/tcp 8080/udp 9742/tcp
ENTRYPOINT ["whylate"]
CMD ["--help"]
