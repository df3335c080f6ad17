# UNTESTED: this image has never been built. Its install and start commands were run by hand.
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/midwatch \
 && /opt/midwatch/bin/pip install --no-cache-dir -c constraints.txt '.[all]'

FROM python:3.11-slim-bookworm
# git is for the witness's `git` check. A new named volume takes its owner from the image's folder.
RUN apt-get update \
 && apt-get install -y --no-install-recommends git \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home midwatch \
 && install -d -o midwatch -g midwatch -m 700 /var/lib/midwatch
COPY --from=build /opt/midwatch /opt/midwatch
ENV PATH="/opt/midwatch/bin:$PATH"
USER 10001
# Mount the configs here.
WORKDIR /etc/midwatch
ENTRYPOINT ["midwatch"]
CMD ["gateway"]
