package diagnose_test

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/diagnose"
	"github.com/davit/davit/internal/testcluster"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/storage"
)

func TestCheckListsEveryObstacleAtOnce(t *testing.T) {
	c := newChecker(t)
	c.given("{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {pod-security.kubernetes.io/enforce: baseline}}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: taken}, data: {a: b}}",
		"{apiVersion: v1, kind: ResourceQuota, metadata: {name: room}, spec: {hard: {pods: '5', requests.storage: 2Gi}}}")
	c.counted("room")
	src := c.source(
		"{apiVersion: example.test/v1, kind: Widget, metadata: {name: w}}",
		"{apiVersion: policy/v1beta1, kind: PodDisruptionBudget, metadata: {name: old}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: taken}}",
		"{apiVersion: v1, kind: Secret, metadata: {name: garbled}, data: {a: '%'}}",
		"{apiVersion: v1, kind: Service, metadata: {name: bad}, spec: {ports: [{port: 70000}]}}",
		"{apiVersion: v1, kind: ServiceAccount, metadata: {name: agent}}",
		"{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: front}, spec: {ingressClassName: none, defaultBackend: {service: {name: a, port: {number: 80}}}}}",
		pods("DaemonSet", "agent", "", "serviceAccountName: agent, hostPID: true", ""),
		pods("StatefulSet", "db", "replicas: 3, "+claimTemplate("storageClassName: fast, "), "", "volumeMounts: [{name: data, mountPath: /data}]"),
		pods("Deployment", "web", "", "volumes: [{name: a, configMap: {name: site}}, {name: b, secret: {secretName: spare, optional: true}}]",
			"env: [{name: A, valueFrom: {secretKeyRef: {name: login, key: a}}}]"),
		pods("Deployment", "big", "", "priorityClassName: urgent", "resources: {requests: {cpu: 100}}"))
	c.finds(c.check(manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
		if strings.HasPrefix(in.ServerVersion, "v1.3") {
			return nil, &manifest.Error{Err: errors.New("it needs Kubernetes 1.99")}
		}
		return src.Render(ctx, in)
	})),
		"FAIL admission Deployment/big: no PriorityClass with name urgent",
		"FAIL ingress Ingress/front: IngressClass none does not exist",
		"FAIL kinds Widget/w: unknown kind Widget.example.test",
		"FAIL kinds PodDisruptionBudget/old: use policy/v1",
		"FAIL pod-security DaemonSet/agent: hostPID=true",
		"FAIL preflight ConfigMap/taken: belongs to release",
		"FAIL preflight Secret/garbled: is not base64",
		"FAIL preflight Service/bad: must be between 1 and 65535",
		"FAIL quota ResourceQuota/room: 6 more of pods, and 5 is left; 3Gi more of requests.storage, and 2Gi is left",
		"FAIL references Deployment/web: ConfigMap site, which does not exist",
		"FAIL references Deployment/web: Secret login, which does not exist",
		"FAIL storage StatefulSet/db: StorageClass fast does not exist",
		"FAIL version: it needs Kubernetes 1.99",
		"WARN nodes Deployment/big: 1 of its 1 pod would fit no node: on 1 node there is no room for 100 of cpu")
}

func TestCheckCountsWhatTheRunBrings(t *testing.T) {
	c := newChecker(t)
	c.key.Namespace += "-new"
	bound := "resources: {limits: {memory: 1Gi}}"
	docs := []string{
		"{apiVersion: v1, kind: Namespace, metadata: {name: $NS, labels: {pod-security.kubernetes.io/enforce: baseline}}}",
		"{apiVersion: v1, kind: ResourceQuota, metadata: {name: room}, spec: {hard: {limits.memory: 3Gi}}}",
		"{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.test/any}",
		"{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: $NS}, spec: {controller: example.test/any}}",
		"{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: front}, spec: {ingressClassName: $NS, defaultBackend: {service: {name: a, port: {number: 80}}}}}",
		"{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {word: swordfish}}",
		pods("StatefulSet", "db", "replicas: 2, "+claimTemplate("storageClassName: $NS, "), "", bound+", env: [{name: A, valueFrom: {secretKeyRef: {name: login, key: word}}}]"),
	}
	c.finds(c.check(c.source(append(docs, pods("Deployment", "web", "", "hostNetwork: true", "env: [{name: A, valueFrom: {secretKeyRef: {name: login, key: other}}}]"),
		pods("Job", "seed", "", "", "resources: {limits: {memory: 2Gi}}"))...)),
		"FAIL pod-security Deployment/web: hostNetwork=true",
		"FAIL quota Deployment/web: demands limits.memory",
		"FAIL quota Job/seed: 4Gi more of limits.memory, and 3Gi is left",
		"FAIL references Deployment/web: Secret login, which has no key other")

	docs = append(docs, pods("Deployment", "web", "", "", bound))
	c.finds(c.check(c.source(docs...)))
	c.deploy(c.source(docs...))
	c.finds(c.check(c.source(docs...)))
}

func TestCheckOfAnUpgrade(t *testing.T) {
	c := newChecker(t)
	c.given("{apiVersion: v1, kind: ResourceQuota, metadata: {name: room}, spec: {hard: {pods: '9', requests.cpu: '2'}}}",
		"{apiVersion: v1, kind: LimitRange, metadata: {name: usual}, spec: {limits: [{type: Container, defaultRequest: {cpu: '1'}}]}}")
	c.counted("room")
	config, reads := "{apiVersion: v1, kind: ConfigMap, metadata: {name: site}}", "envFrom: [{configMapRef: {name: site}}]"
	c.deploy(c.source(config, pods("Deployment", "web", "replicas: 2", "", reads)), davit.WithOwner("fleet"))
	c.counted("room")
	owner := davit.WithOwner("fleet")

	c.finds(c.check(c.source(config, pods("Deployment", "web", "replicas: 2, minReadySeconds: 1", "", reads)), owner))
	c.finds(c.check(c.source(config, pods("Deployment", "web", "replicas: 2, strategy: {type: Recreate}", "", reads+", args: [new]")), owner))
	c.finds(c.check(c.source(config, pods("Deployment", "web", "replicas: 3", "", reads)), owner), "FAIL quota ResourceQuota/room: 1 more of requests.cpu, and 0 is left")
	c.finds(c.check(c.source(pods("Deployment", "web", "replicas: 2", "", reads+", args: [new]"))),
		`FAIL preflight: the release is held by "fleet"`,
		"FAIL quota Deployment/web: its rollout starts a pod before it stops one",
		"FAIL references Deployment/web: ConfigMap site, which this run deletes")
}

func TestCheckWarnsOfWhatMayPass(t *testing.T) {
	c := newChecker(t)
	mounts := func(name string) string { return "volumes: [{name: a, secret: {secretName: " + name + "}}]" }
	c.finds(c.check(c.source(
		`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: maker}, rules: [{apiGroups: [""], resources: [secrets], verbs: [create]}]}`,
		pods("Job", "maker", "", "", "args: [--secret=made]"),
		pods("Deployment", "a", "", mounts("made"), ""),
		pods("Deployment", "b", "", mounts("perhaps"), ""),
		pods("Deployment", "c", "", "imagePullSecrets: [{name: registry}], nodeSelector: {pool: gpu}", ""),
		pods("Deployment", "d", "replicas: 3", "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: d}}}]}}", ""),
		pods("Deployment", "e", "replicas: 0", "", "envFrom: [{configMapRef: {name: absent}}]"),
		pods("DaemonSet", "f", "", "nodeSelector: {pool: gpu}", ""))),
		"WARN nodes Deployment/c: its selector or affinity does not match",
		"WARN nodes Deployment/d: 2 of its 3 pods would fit no node: on 1 node its pods may not share a kubernetes.io/hostname",
		"WARN references Deployment/b: Secret perhaps",
		"WARN references Deployment/c: Secret registry",
		"WARN references Deployment/e: ConfigMap absent")
}

func TestCheckOfVolumesAndNamespaces(t *testing.T) {
	c := newChecker(t)
	c.given(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NS}, spec: {storageClassName: $NS, capacity: {storage: 1Gi},
  accessModes: [ReadWriteOnce], csi: {driver: example.test, volumeHandle: a}}}`)
	c.finds(c.check(c.source(pods("StatefulSet", "db", claimTemplate("storageClassName: $NS, "), "", ""))))
	c.finds(c.check(c.source(pods("StatefulSet", "db", "replicas: 2, "+claimTemplate("storageClassName: $NS, "), "", ""), pods("StatefulSet", "other", claimTemplate(""), "nodeName: gone", ""))),
		"FAIL nodes StatefulSet/other: it names another", "FAIL storage StatefulSet/db: no free volume", "FAIL storage StatefulSet/other: no default one")

	c.key.Namespace += "-new"
	src := c.source(pods("Deployment", "web", "", "serviceAccountName: web", ""))
	c.finds(c.check(src), "FAIL preflight Namespace/"+c.key.Namespace+": it does not exist", "FAIL references Deployment/web: ServiceAccount web")
	c.finds(c.check(src, davit.WithCreateNamespace(true)), "FAIL references Deployment/web: ServiceAccount web")
}

func TestPrintedRoleIsEnough(t *testing.T) {
	c := newChecker(t)
	c.given("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NS}, provisioner: example.test/any, allowVolumeExpansion: true}")
	role := `{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: NAME}, rules: [{apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update]}]}`
	binding := `{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: NAME},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: NAME}, subjects: [{kind: ServiceAccount, name: default}]}`
	named := func(doc, name string) string { return strings.ReplaceAll(doc, "NAME", name) }
	version := func(size string) manifest.Source {
		src := c.source(named(role, "own"), named(binding, "own"), strings.Replace(named(binding, "view"), "kind: Role,", "kind: ClusterRole,", 1),
			asHook(named(role, "early"), "pre-install"), asHook(named(binding, "early"), "pre-install"), asHook(pods("Job", "migrate", "", "", ""), "pre-upgrade"),
			pods("Deployment", "web", "", "", "args: ["+size+"]"), strings.Replace(pods("StatefulSet", "db", claimTemplate("storageClassName: $NS, "), "", ""), "1Gi", size, 1))
		return manifest.SourceFunc(func(ctx context.Context, in manifest.Input) (*manifest.Bundle, error) {
			if _, err := in.Cluster.Typed().CoreV1().ServiceAccounts(in.Namespace).Get(ctx, "default", metav1.GetOptions{}); err != nil {
				return nil, err
			}
			return src.Render(ctx, in)
		})
	}
	roles := c.check(version("1Gi")).Roles
	require.Len(t, roles, 1, "nothing is cluster-wide")

	stranger := c.as(c.cluster.User(t, c.key.Namespace))
	report := stranger.check(c.source(named(role, "own"), pods("Deployment", "web", "", "", "")))
	assert.Equal(t, "in namespace "+c.key.Namespace+` you may not:
  create, delete, get, update secrets
  create, get, patch deployments of apps
  get, update leases of coordination.k8s.io
  create, get, patch roles of rbac.authorization.k8s.io`, report.Findings[0].Problem)
	assert.True(t, report.Findings[1].Warning, "the refusals that follow from that are not repeated: %s", report)
	assert.Contains(t, report.String(), "you may not list nodes", "what cannot be read is not taken to be fine")
	assert.Contains(t, stranger.check(version("1Gi")).String(), "get serviceaccounts named default")
	assert.NotContains(t, c.as(c.cluster.User(t, c.key.Namespace), davit.WithStorage(storage.Memory())).check(c.source(named(role, "own"))).String(), "secrets")

	user := c.as(bindUser(t, c.cluster, c.key.Namespace, roles))
	for _, size := range []string{"1Gi", "2Gi"} {
		for _, f := range user.check(version(size)).Findings {
			assert.Contains(t, f.Problem, "not fully checked")
		}
		user.deploy(version(size), davit.WithEvents(func(e release.Event) { assert.NotEqual(t, release.EventWarning, e.Type, e.Message) }))
		testcluster.Eventually(t, "the claim to be bound", func() bool {
			claim, err := c.cluster.Typed.CoreV1().PersistentVolumeClaims(c.key.Namespace).Get(t.Context(), "data-db-0", metav1.GetOptions{})
			return err == nil && claim.Status.Phase == "Bound" && claim.Spec.Resources.Requests.Storage().String() == size
		})
	}
}

func TestOwnChecksAndBadCalls(t *testing.T) {
	c := newChecker(t)
	src := c.source("{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {word: swordfish}}")
	c.finds(c.check(src, diagnose.WithCheck("strength", func(_ context.Context, in diagnose.CheckInput) ([]diagnose.Finding, error) {
		return []diagnose.Finding{{Warning: true, Problem: in.Objects[0].GetName() + " has swordfish", Remedy: "change it"}}, errors.New("no dictionary")
	})), "FAIL strength: no dictionary", "WARN strength: login has ***")

	c.finds(c.check(nil), "FAIL preflight: the source is nil", "WARN preflight: no plan could be made")
	_, err := diagnose.Check(t.Context(), c.client, c.key, src, diagnose.WithCheck("", nil))
	assert.ErrorIs(t, err, release.ErrInvalid)
	_, err = diagnose.Check(t.Context(), nil, c.key, src)
	assert.ErrorIs(t, err, release.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	report, err := diagnose.Check(ctx, c.client, c.key, src, diagnose.WithCheck("last", func(context.Context, diagnose.CheckInput) ([]diagnose.Finding, error) {
		cancel()
		return nil, nil
	}))
	assert.Nil(t, report)
	assert.ErrorIs(t, err, context.Canceled)
}
