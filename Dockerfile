# The API and the dashboard. It holds no Spark and no Java.
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/upswell && /opt/upswell/bin/pip install --no-cache-dir "/source[api]"

FROM python:3.11-slim
COPY --from=build /opt/upswell /opt/upswell
ENV PATH=/opt/upswell/bin:$PATH PYTHONUNBUFFERED=1 UPSWELL_HOME=/tmp/upswell UPSWELL_HOST=0.0.0.0
# The user has no entry in /etc/passwd, and Upswell looks for a home folder as it starts.
ENV HOME=/tmp
# As a volume, /tmp stays writable when the root is read-only.
VOLUME /tmp
USER 10001
EXPOSE 8000
ENTRYPOINT ["upswell"]
CMD ["serve"]
