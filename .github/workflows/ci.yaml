name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests/release compares with the released commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Let the sandbox give each container its own namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-all

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # The images are loaded into the node, so this name is never resolved.
      REGISTRY: rankscope.invalid
      # For a MinIO that lives as long as this job.
      AWS_ACCESS_KEY_ID: kind-demo
      AWS_SECRET_ACCESS_KEY: kind-demo-secret
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Make room for the example's PyTorch image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - uses: helm/kind-action@v1
        with:
          cluster_name: kind
      - name: Fetch the sandbox's helm and MinIO
        run: |
          pip install '.[cli]' py-rattler
          tools=$(python -c 'from rankscope_sandbox.tools import ensure_tools; print(ensure_tools())')
          mkdir "$RUNNER_TEMP/tools"
          cp "$tools/helm" "$tools/minio" "$RUNNER_TEMP/tools"
          echo "$RUNNER_TEMP/tools" >> "$GITHUB_PATH"
      - name: Build the images
        run: |
          version=$(python -c 'import rankscope; print(rankscope.__version__)')
          for image in operator sidecar; do
            docker build -f "images/$image/Dockerfile" -t "$REGISTRY/rankscope-$image:$version" .
            kind load docker-image "$REGISTRY/rankscope-$image:$version"
          done
          docker build -f .github/kind/minio.Dockerfile -t "$REGISTRY/minio:ci" "$RUNNER_TEMP/tools"
          kind load docker-image "$REGISTRY/minio:ci"
      - name: Start MinIO and install the chart
        run: |
          kubectl create namespace rankscope-system
          kubectl create secret generic bucket-keys -n rankscope-system \
            --from-literal=AWS_ACCESS_KEY_ID="$AWS_ACCESS_KEY_ID" \
            --from-literal=AWS_SECRET_ACCESS_KEY="$AWS_SECRET_ACCESS_KEY"
          kubectl label secret bucket-keys -n rankscope-system rankscope.dev/storage=true
          kubectl apply -n rankscope-system -f .github/kind/minio.yaml
          kubectl rollout status -n rankscope-system deployment/minio --timeout=3m
          helm install rankscope charts/rankscope -n rankscope-system --wait \
            --set image.registry="$REGISTRY" \
            --set destination.url=s3://profiles \
            --set destination.endpoint=http://minio.rankscope-system.svc:9000 \
            --set destination.secretName=bucket-keys
      - name: Profile the example job
        run: |
          kubectl apply -f examples/profilesession.yaml
          kubectl wait -f examples/profilesession.yaml --for=jsonpath='{.status.phase}'=Pending --timeout=1m
          kubectl apply -f examples/job.yaml
          kubectl wait -f examples/profilesession.yaml --for=condition=Complete --timeout=15m
          kubectl get profilesessions
          test "$(kubectl get -f examples/profilesession.yaml -o jsonpath='{.status.phase} {.status.ranks}')" = "Succeeded 4"
      - name: Download the traces and check their sums
        run: |
          kubectl port-forward -n rankscope-system service/minio 9000 &
          curl --fail --silent --retry 30 --retry-delay 1 --retry-all-errors http://127.0.0.1:9000/minio/health/ready
          python .github/kind/download.py "$(kubectl get -f examples/profilesession.yaml -o jsonpath='{.status.url}')" traces
      - uses: actions/upload-artifact@v4
        with:
          name: traces
          path: traces
      - name: Show what went wrong
        if: failure()
        run: |
          kubectl describe pods,profilesessions --all-namespaces || true
          kubectl logs -n rankscope-system -l app.kubernetes.io/name=rankscope --all-containers --prefix --tail=200 || true
          kubectl logs -l batch.kubernetes.io/job-name=train --all-containers --prefix --tail=200
