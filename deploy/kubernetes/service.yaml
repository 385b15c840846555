# Needs the ConfigMap in settings.yaml, and the Secrets that docs/deployment.md creates.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: breakeven
  labels: {app.kubernetes.io/name: breakeven}
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: breakeven, app.kubernetes.io/component: server}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      # Otherwise Kubernetes sets BREAKEVEN_PORT to the Service's address.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: breakeven
          # docker build --target serve
          image: breakeven-serve:0.3.0
          args: [serve, --workers, "1", --api-keys-file, /keys/api-keys]
          envFrom:
            - configMapRef: {name: breakeven}
            - secretRef: {name: breakeven-server}
          ports:
            - {name: http, containerPort: 8000}
          # One worker uses one core. There is no CPU limit, since throttling stalls requests.
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Keep answering until the Service has stopped sending requests here.
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: keys
          secret: {secretName: breakeven-keys}
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: breakeven
  labels: {app.kubernetes.io/name: breakeven}
spec:
  selector: {app.kubernetes.io/name: breakeven, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: breakeven
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: breakeven}
  minReplicas: 2
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: breakeven
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: breakeven, app.kubernetes.io/component: server}
