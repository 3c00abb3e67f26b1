# All that someone sees who reads only ClusterPolicyReports: Deployments are not in them.
apiVersion: wgpolicyk8s.io/v1alpha2
kind: ClusterPolicyReport
metadata: {name: cluster}
results: []
