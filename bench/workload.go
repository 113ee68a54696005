package main

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/pkg/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
)

type object = unstructured.Unstructured

var (
	deployments = schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: "deployments"}
	// generated lists the resources that a workload consists of.
	generated = []schema.GroupVersionResource{
		{Version: "v1", Resource: "configmaps"}, {Version: "v1", Resource: "secrets"},
		{Version: "v1", Resource: "serviceaccounts"}, {Version: "v1", Resource: "services"}, deployments,
	}
)

// mix has a letter for each of 20 objects: 40% ConfigMaps, 10% Secrets (X), 15% ServiceAccounts, 15% Services and
// 20% Deployments. The first ten have every kind.
const mix = "CDSACXCDSC" + "ACDSCXACDC"

// workload is a generated release.
type workload struct {
	namespace, prefix string
	size              int
	kinds             string // as in mix
}

// An edition gives the version of a workload's i-th object.
type edition func(i int) int

func original(int) int   { return 1 }
func allChanged(int) int { return 3 }

// onePercent changes one object of each hundred, at a place that moves so that the kinds take turns.
func onePercent(i int) int {
	if i%100 == i/100*7%100 {
		return 2
	}
	return 1
}

func (w workload) yaml(version edition) []byte {
	var b bytes.Buffer
	for i := range w.size {
		name, v := fmt.Sprintf("%s-%05d", w.prefix, i), version(i)
		random := rand.New(rand.NewPCG(uint64(i), uint64(v)))
		head := func(apiVersion, kind string) {
			fmt.Fprintf(&b, "---\napiVersion: %s\nkind: %s\nmetadata:\n  name: %s\n  namespace: %s\n  labels:\n    group: %s\n",
				apiVersion, kind, name, w.namespace, w.prefix)
		}
		switch w.kinds[i%len(w.kinds)] {
		case 'C':
			head("v1", "ConfigMap")
			b.WriteString("data:\n  settings: |\n")
			// 1 KB that compresses about as well as configuration does.
			for line := range 32 {
				fmt.Fprintf(&b, "    service.option.%02d.key: %08x\n", line, random.Uint32())
			}
		case 'X':
			head("v1", "Secret")
			token := fmt.Appendf(nil, "%016x%016x", random.Uint64(), random.Uint64())
			fmt.Fprintf(&b, "data:\n  token: %s\n", base64.StdEncoding.EncodeToString(token))
		case 'A':
			head("v1", "ServiceAccount")
			fmt.Fprintf(&b, "  annotations:\n    example.com/role: role-%d\n", v)
		case 'S':
			head("v1", "Service")
			fmt.Fprintf(&b, serviceSpec, name, 8080+v)
		case 'D':
			head("apps/v1", "Deployment")
			fmt.Fprintf(&b, deploymentSpec, name, v)
		}
	}
	return b.Bytes()
}

const serviceSpec = `spec:
  selector:
    app: %s
  ports:
  - name: http
    protocol: TCP
    port: 80
    targetPort: %d
`

const deploymentSpec = `spec:
  replicas: 1
  selector:
    matchLabels:
      app: %[1]s
  template:
    metadata:
      labels:
        app: %[1]s
    spec:
      containers:
      - name: app
        image: example.com/app:v%[2]d
        ports:
        - containerPort: 8080
          protocol: TCP
        env:
        - name: NAME
          value: %[1]s
        resources:
          requests:
            cpu: 100m
            memory: 64Mi
`

// readFolder joins the YAML files below dir into one stream.
func readFolder(dir string) ([]byte, error) {
	var all []byte
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || !slices.Contains([]string{".yaml", ".yml"}, filepath.Ext(path)) {
			return err
		}
		data, err := os.ReadFile(path)
		all = append(append(all, "\n---\n"...), data...)
		return err
	})
	if err == nil && len(all) == 0 {
		err = errors.Errorf("%s has no .yaml or .yml file", dir)
	}
	return all, err
}

// decode reads objects with apimachinery alone, so that neither the check nor the floor rests on a measured tool.
func decode(data []byte) ([]*object, error) {
	var objs []*object
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(data), 4096)
	for {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objs, nil
		} else if err != nil {
			return nil, errors.Wrap(err, "reading the manifests")
		}
		if len(raw.Raw) == 0 {
			continue
		}
		parsed, _, err := unstructured.UnstructuredJSONScheme.Decode(raw.Raw, nil, nil)
		switch parsed := parsed.(type) {
		case *object:
			objs = append(objs, parsed)
		case *unstructured.UnstructuredList:
			for i := range parsed.Items {
				objs = append(objs, &parsed.Items[i])
			}
		}
		if err != nil {
			// The decoder's own message would quote the document, which may be a Secret.
			return nil, errors.Errorf("the document after object %d is not a Kubernetes object", len(objs))
		}
	}
}
