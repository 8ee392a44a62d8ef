# ds-serve on the light install. docs/install.md says how to run it.
FROM python:3.13 AS build
COPY . /source
RUN python -m venv /opt/speech && /opt/speech/bin/pip install --no-cache-dir '/source/light[formats]'

FROM python:3.13-slim
COPY --from=build /opt/speech /opt/speech
RUN useradd --create-home speech
USER speech
ENV PATH=/opt/speech/bin:$PATH
EXPOSE 8000
ENTRYPOINT ["ds-serve", "--host", "0.0.0.0", "--port", "8000"]
CMD ["--model", "/model"]
