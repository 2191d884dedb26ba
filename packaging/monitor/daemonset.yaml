# One monitor on each node. Build the image from the Dockerfile, and push it where the nodes can pull it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: whylate-monitor
spec:
  selector:
    matchLabels: {app: whylate-monitor}
  template:
    metadata:
      labels: {app: whylate-monitor}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9742"
    spec:
      # So that culprits have the node's pids, and their cgroups and symbols can be read.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: whylate
          image: whylate:latest
          imagePullPolicy: IfNotPresent
          # Add a filter, such as --port, to trace less than the whole node.
          args: [monitor, --listen, "0.0.0.0:9742", --dir, /var/lib/whylate]
          ports:
            - {name: metrics, containerPort: 9742}
          readinessProbe:
            httpGet: {path: /metrics, port: metrics}
          resources:
            # No CPU limit: a throttled monitor loses events.
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, SYS_RESOURCE]
          volumeMounts:
            - {name: recordings, mountPath: /var/lib/whylate}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
      volumes:
        - name: recordings
          hostPath: {path: /var/lib/whylate, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
