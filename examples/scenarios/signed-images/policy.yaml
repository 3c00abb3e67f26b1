# Admits an image under localhost:5000/shop only if the key has signed it.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: signed-images
spec:
  rules:
    - name: signed-by-us
      match:
        any:
          - resources:
              kinds: [Pod]
      verifyImages:
        - imageReferences: ["localhost:5000/shop/*"]
          failureAction: Enforce
          attestors:
            - entries:
                - keys:
                    publicKeys: PUBLIC_KEY
                    # The signature is in no transparency log.
                    rekor: {ignoreTlog: true}
                    ctlog: {ignoreSCT: true}
