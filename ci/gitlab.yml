# A release gate for GitLab CI. Copy it into .gitlab-ci.yml, after the job that predicts.
# Set TILESCORE_URL and a masked TILESCORE_TOKEN in the project's CI/CD variables.
tilescore-gate:
  image: python:3.12
  variables:
    TILESCORE_PACKAGE: git+https://HOST/OWNER/tilescore.git@TAG  # the release that your server runs
    BENCHMARK: mars
    MODEL: depthfm
    PREDICTIONS: predictions/
    POLICY: gate.yaml
    GATE_OPTIONS: ""  # --allow-no-baseline, in the pipeline of the first release only
  before_script:
    - pip install --quiet "$TILESCORE_PACKAGE"
  script:
    - run=$(tilescore submit "$PREDICTIONS" --benchmark "$BENCHMARK" --model "$MODEL" --version "$CI_COMMIT_SHORT_SHA" --id)
    - current=$(tilescore alias current "$BENCHMARK" production)
    - tilescore gate "$run" --policy "$POLICY" --junit gate.xml --markdown gate.md $GATE_OPTIONS
    # Promoting takes an admin's token. Keep it in a protected variable, which other branches lack.
    - |
      if [ "${CI_COMMIT_BRANCH:-}" = "$CI_DEFAULT_BRANCH" ]; then
        TILESCORE_TOKEN=$TILESCORE_PROMOTE_TOKEN tilescore promote "$run" production --expect-current "$current"
      fi
  artifacts:
    when: always
    expose_as: gate
    paths: [gate.md]
    reports:
      junit: gate.xml
