package compose_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit"
	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/davittest"
	"github.com/davit/davit/manifest"
	"github.com/davit/davit/release"
	"github.com/davit/davit/upgrade"
)

// deployer returns a function that deploys a project, again and again, and gives its pod as the server completes it.
func deployer(t *testing.T) func(files) corev1.Pod {
	t.Helper()
	c := davittest.New(t)
	client, err := davit.New(c.Config())
	require.NoError(t, err)
	key := release.Key{Namespace: c.Namespace, Name: "app"}
	return func(project files) corev1.Pod {
		t.Helper()
		_, err := upgrade.New(client).Upgrade(t.Context(), key, compose.Path(project.write(t)), upgrade.WithInstall(true), davit.WithWait(false))
		require.NoError(t, err)
		d, err := c.Typed.AppsV1().Deployments(key.Namespace).Get(t.Context(), "app", metav1.GetOptions{})
		require.NoError(t, err)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "app", Annotations: d.Spec.Template.Annotations}, Spec: d.Spec.Template.Spec}
		pod, err = c.Typed.CoreV1().Pods(key.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		require.NoError(t, err)
		return *pod
	}
}

func TestVariablesKeepNamesThatNoSecretCanHave(t *testing.T) {
	t.Parallel()
	project := files{
		"compose.yaml": app + "    env_file: [a.env, {path: raw.env, format: raw}]\n    environment: {'app.hosts[1]': given}",
		"a.env":        "app.hosts[0]=one\napp.hosts[1]=two\napp.hosts_0_=other\nPLAIN=$$(PLAIN)", "raw.env": "Logging:Level=debug\n..=dots",
	}
	b := render(t, compose.Path(project.write(t)))
	container, data, got := pod(t, b, "Deployment/app").Containers[0], secretData(t, b, "app-env"), map[string]string{}
	for _, v := range container.Env {
		if got[v.Name] = v.Value; v.ValueFrom != nil {
			got[v.Name] = data[v.ValueFrom.SecretKeyRef.Key]
		}
	}
	assert.Equal(t, map[string]string{
		"app.hosts[0]": "one", "app.hosts[1]": "given", "app.hosts_0_": "other", "PLAIN": "$(PLAIN)", "Logging:Level": "debug", "..": "dots",
	}, got)
	assert.Empty(t, container.EnvFrom)

	deploy := deployer(t)
	before := deploy(project)
	project["raw.env"] = "Logging:Level=info\n..=dots"
	assert.NotEqual(t, before.Annotations, deploy(project).Annotations, "the pods roll")

	project["raw.env"] = "KEY=aHVu\naHVudGVy+Mg=="
	_, err := compose.Path(project.write(t)).Render(t.Context(), manifest.Input{})
	require.ErrorContains(t, err, "put a value of several lines in quotes")
	assert.NotContains(t, err.Error(), "aHVu")
}

func TestUserCanWriteToANewVolume(t *testing.T) {
	for _, c := range []struct{ user, volume, want string }{
		{"1000:2000", "data:/data", "2000"}, {"1000", "data:/data", "1000"}, {"1000:0", "data:/data", "0"}, {"app:2000", "data:/data", "2000"},
		{"1000:2000", "./absent:/data", "2000"},
		{"root:2000", "data:/data", ""}, {"", "data:/data", ""}, {"1000:2000", "data:/data:ro", ""}, {"1000:2000", "theirs:/data", ""},
	} {
		text := fmt.Sprintf("%s    user: %q\n    group_add: [7]\n    volumes: [%q]\nvolumes: {data: {}, theirs: {external: true}}", app, c.user, c.volume)
		security, got := pod(t, render(t, compose.Path(files{"compose.yaml": text}.write(t))), "Deployment/app").SecurityContext, ""
		if security.FSGroup != nil {
			got = fmt.Sprint(*security.FSGroup)
		}
		assert.Equal(t, c.want, got, c)
		assert.Equal(t, []int64{7}, security.SupplementalGroups)
	}
}

func TestLimitsReserveNothing(t *testing.T) {
	t.Parallel()
	deploy := deployer(t)
	for keys, want := range map[string]string{
		"mem_limit: 8g, cpus: 4":                                               "4 8Gi, 0 0",
		"mem_limit: 8g, cpus: 4, mem_reservation: 1g":                          "4 8Gi, 0 1Gi",
		"deploy: {resources: {limits: {memory: 1g}, reservations: {cpus: 1}}}": "0 1Gi, 1 0",
	} {
		r := deploy(files{"compose.yaml": "services: {app: {image: a, " + keys + "}}"}).Spec.Containers[0].Resources
		assert.Equal(t, want, fmt.Sprintf("%s %s, %s %s", r.Limits.Cpu(), r.Limits.Memory(), r.Requests.Cpu(), r.Requests.Memory()))
	}
}

func TestJSONWithEscapedSlashes(t *testing.T) {
	b := render(t, compose.YAML("compose.json", []byte(`{"services": {"app": {"image": "library\/a"}}}`)))
	assert.Equal(t, "library/a", pod(t, b, "Deployment/app").Containers[0].Image)
}

func TestEmptyEnvFileIsAWarning(t *testing.T) {
	b := render(t, compose.Path(files{"compose.yaml": app + "    env_file: a.env", "a.env": ""}.write(t)))
	require.Len(t, b.Warnings, 1)
	assert.Contains(t, b.Warnings[0], "a.env is empty")
}
