apiVersion: v1
kind: ConfigMap
metadata:
  name: breakeven
data:
  BREAKEVEN_REGISTRY: s3://YOUR-BUCKET/models
  AWS_REGION: us-east-1
