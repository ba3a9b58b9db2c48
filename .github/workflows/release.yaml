name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

defaults:
  run:
    shell: bash # Naming the shell turns on pipefail.

env:
  REGISTRY: ${{ vars.REGISTRY }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: read
    outputs:
      epoch: ${{ steps.commit.outputs.epoch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - name: Check the tag and the repository's settings
        env:
          HAS_LOGIN: ${{ secrets.REGISTRY_USERNAME != '' && secrets.REGISTRY_PASSWORD != '' }}
        run: python3 .github/release.py check
      - name: Read the commit's time
        id: commit
        run: git log -1 --format=epoch=%ct >> "$GITHUB_OUTPUT"

  test:
    needs: check
    permissions:
      contents: read
    uses: ./.github/workflows/ci.yaml

  wheel:
    needs: [check, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: read
    env:
      SOURCE_DATE_EPOCH: ${{ needs.check.outputs.epoch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
        with:
          python-version: "3.11"
      - name: Build the wheel and the sdist
        run: |
          pip install --require-hashes --only-binary :all: -r images/build-requirements.txt
          python -m hatchling build --directory dist
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release-wheel
          path: dist
          if-no-files-found: error

  registry:
    needs: [check, wheel]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      SOURCE_DATE_EPOCH: ${{ needs.check.outputs.epoch }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@96fe6ef7f33517b61c61be40b68a1882f3264fb8 # v4.2.0
        with:
          platforms: arm64
          cache-image: false
      - uses: docker/setup-buildx-action@37fe631027851001ddb9b187196cc803df7f5f0e # v4.3.0
        with:
          cache-binary: false
      - uses: azure/setup-helm@9bc31f4ebc9c6b171d7bfbaa5d006ae7abdb4310 # v5.0.1
        with:
          version: v4.2.0
      - name: Log in to the registry
        env:
          LOGIN: ${{ secrets.REGISTRY_USERNAME }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          printenv PASSWORD | docker login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
          printenv PASSWORD | helm registry login "${REGISTRY%%/*}" --username "$LOGIN" --password-stdin
      - name: Build and push the images
        env:
          BASE_IMAGE: ${{ vars.BASE_IMAGE }}
        run: |
          base=${BASE_IMAGE:-$(sed -n 's/^ARG BASE_IMAGE=//p' images/operator/Dockerfile)}
          digest=$(docker buildx imagetools inspect "$base" --format '{{json .Manifest}}' | jq -er .digest)
          base=${base%@*}
          mkdir dist
          printf '%s\n' "BASE_IMAGE=$base@$digest" "SOURCE_DATE_EPOCH=$SOURCE_DATE_EPOCH" > dist/images.txt
          for image in operator sidecar; do
            name=$REGISTRY/rankscope-$image:${GITHUB_REF_NAME#v}
            # A provenance attestation holds the time of the build, so it would change the digest at each build.
            flags=(
              --platform "linux/amd64,linux/arm64" --build-arg SOURCE_DATE_EPOCH --provenance=false
              --label "org.opencontainers.image.base.name=$base"
              --label "org.opencontainers.image.base.digest=$digest"
              --label "org.opencontainers.image.revision=$GITHUB_SHA"
              --output "type=image,push=true,rewrite-timestamp=true"
              --metadata-file "$RUNNER_TEMP/$image.json"
            )
            make "image-$image" BUILDER="docker buildx" BASE_IMAGE="$base@$digest" BUILD_FLAGS="${flags[*]}"
            jq -er '."containerimage.digest"' "$RUNNER_TEMP/$image.json" > "$RUNNER_TEMP/$image.digest"
            echo "${image^^}_IMAGE=$name@$(cat "$RUNNER_TEMP/$image.digest")" >> dist/images.txt
          done
      - name: List what each image holds
        run: make sbom
      - name: Package the chart with the images' digests
        run: |
          python3 .github/release.py pin "$(cat "$RUNNER_TEMP/operator.digest")" "$(cat "$RUNNER_TEMP/sidecar.digest")"
          # Helm copies the files' times into the archive.
          find charts/rankscope -exec touch --date "@$SOURCE_DATE_EPOCH" {} +
          helm package charts/rankscope --destination dist
      - name: Push the chart
        run: helm push "dist/rankscope-${GITHUB_REF_NAME#v}.tgz" "oci://$REGISTRY"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: release-chart
          path: dist
          if-no-files-found: error

  release:
    needs: registry
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: release-*
          merge-multiple: true
          path: dist
      - name: Publish the wheel, the sdist, and the record and the SBOMs of the images
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum rankscope-* images.txt > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --title "$GITHUB_REF_NAME" --notes-file images.txt ./*
