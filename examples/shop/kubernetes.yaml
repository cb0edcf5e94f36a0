# Build this command into an image named shop, and put the broker's URL in a secret:
#
#   kubectl create secret generic shop --from-literal=AMQP_URL=amqps://...
#
# A router needs 25 s to stop: 20 s for its handlers (warren.DrainTimeout), and 5 s
# to cancel and settle what is left. Closing the connection may take 2 s more.
# Each grace period covers that, with room to spare.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: orders}
spec:
  replicas: 1 # SQLite is one file. On PostgreSQL or MySQL, make it a Deployment of any size.
  serviceName: orders
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      terminationGracePeriodSeconds: 45
      containers:
        - name: orders
          image: shop
          args: ["-service=orders", "-listen=:8080", "-database=/data/shop.db"]
          envFrom: [{secretRef: {name: shop}}]
          ports: [{name: http, containerPort: 8080}]
          volumeMounts: [{name: data, mountPath: /data}]
          # Not /health, which fails while the broker is down. The front must go on taking orders then.
          readinessProbe: {httpGet: {path: /health/live, port: http}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /health/live, port: http}, periodSeconds: 10}
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the Service has stopped sending requests here
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: orders}
spec:
  selector: {app: orders}
  ports: [{port: 80, targetPort: http}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: payments}
spec:
  replicas: 2
  selector: {matchLabels: {app: payments}}
  template:
    metadata: {labels: {app: payments}}
    spec:
      terminationGracePeriodSeconds: 40
      containers:
        - name: payments
          image: shop
          args: ["-service=payments", "-listen=:8080"]
          envFrom: [{secretRef: {name: shop}}]
          ports: [{name: http, containerPort: 8080}]
          # A rollout waits until the new pod is connected. An outage of the broker restarts nothing.
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /health/live, port: http}, periodSeconds: 10}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: warehouse}
spec:
  replicas: 2
  selector: {matchLabels: {app: warehouse}}
  template:
    metadata: {labels: {app: warehouse}}
    spec:
      terminationGracePeriodSeconds: 40
      containers:
        - name: warehouse
          image: shop
          args: ["-service=warehouse", "-listen=:8080"]
          envFrom: [{secretRef: {name: shop}}]
          ports: [{name: http, containerPort: 8080}]
          # A rollout waits until the new pod is connected. An outage of the broker restarts nothing.
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 5}
          livenessProbe: {httpGet: {path: /health/live, port: http}, periodSeconds: 10}
