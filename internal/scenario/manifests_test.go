package scenario

import (
	"fmt"
	"strings"

	"github.com/davit/davit/internal/testcluster"
)

const (
	good = testcluster.ImageReady
	bad  = testcluster.ImageInvalid
	held = testcluster.ImageHeld
)

func cm(name, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {v: %q}}", name, value)
}

func secret(name, stringData string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s}, stringData: {%s}}", name, stringData)
}

// meta adds to the metadata of a document made here.
func meta(doc, more string) string {
	return strings.Replace(doc, "metadata: {", "metadata: {"+more+", ", 1)
}

func annotated(doc, annotations string) string { return meta(doc, "annotations: {"+annotations+"}") }

func spec(doc, more string) string { return strings.Replace(doc, "spec: {", "spec: {"+more+", ", 1) }

func container(doc, more string) string {
	return strings.Replace(doc, "containers: [{", "containers: [{"+more+", ", 1)
}

func workload(kind, name, image string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {selector: {matchLabels: {app: %[2]s}},
  template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: main, image: %q}]}}}}`, kind, name, image)
}

func deployment(name, image string) string { return workload("Deployment", name, image) }

func reselected(doc string) string { return strings.ReplaceAll(doc, "{app: ", "{other: ") }

func statefulSet(name, image, size string) string {
	return spec(workload("StatefulSet", name, image), fmt.Sprintf(
		"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}}}]", size))
}

func job(name, image string) string {
	return fmt.Sprintf(`{apiVersion: batch/v1, kind: Job, metadata: {name: %s}, spec: {backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: %q}]}}}}`, name, image)
}

func service(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {selector: {app: %[1]s}, ports: [{port: 443}]}}", name)
}

func claim(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}", name)
}

func namespace(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name)
}

const (
	widgets   = "CustomResourceDefinition/widgets.$NS.test"
	sizeField = "size: {type: integer}"
)

func version(name string, storage bool, fields string) string {
	return fmt.Sprintf(`{name: %s, served: true, storage: %t,
  schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {%s}}}}}}`, name, storage, fields)
}

func crdOf(versions ...string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.$NS.test},
  spec: {group: $NS.test, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: [%s]}}`, strings.Join(versions, ", "))
}

func crd(fields string) string { return crdOf(version("v1", true, fields)) }

func widget(name, fields string) string {
	return fmt.Sprintf("{apiVersion: $NS.test/v1, kind: Widget, metadata: {name: %s}, spec: {%s}}", name, fields)
}

// webhook fails closed for the namespace's objects of one resource. Nothing ever answers it.
func webhook(group, resource, operations string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $NS},
  webhooks: [{name: check.$NS.test, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Fail,
    clientConfig: {service: {namespace: $NS, name: hook}},
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}},
    rules: [{apiGroups: [%q], apiVersions: ["*"], resources: [%s], operations: [%s]}]}]}`, group, resource, operations)
}

func hook(doc, phases, more string) string {
	return annotated(doc, strings.TrimSuffix(fmt.Sprintf("davit.dev/hook: %q, %s", phases, more), ", "))
}
