# The first version of a name goes live. A later one waits for `breakeven promote`.
apiVersion: batch/v1
kind: Job
metadata:
  name: breakeven-train
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 86400
  podFailurePolicy:
    rules:
      # Status 2 is bad input, which another try cannot mend.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app.kubernetes.io/name: breakeven, app.kubernetes.io/component: training}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: train
          image: breakeven:0.3.0
          args: [train, /data/loans.csv, --target, status, --positive, bad, --cost-fp, "0.25", --cost-fn, "1"]
          envFrom:
            - configMapRef: {name: breakeven}
            - secretRef: {name: breakeven-training}
          # Training starts a process for each core of the limit.
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: breakeven-data, readOnly: true}
        - name: scratch
          emptyDir: {}
