# One instance: kubectl apply -k config/kubernetes. docs/production.md has the steps before that.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
  - serve.yaml
  # - sink-postgis.yaml
images:
  - name: stream-app
    newName: stream-app # Where you have pushed the Dockerfile's image.
    newTag: 0.2.0
# The ConfigMap's name has a digest of the file, so a changed setting restarts the pods.
configMapGenerator:
  - name: stream-app
    files: [stream-app.toml]
