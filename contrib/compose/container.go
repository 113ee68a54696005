package compose

import (
	"cmp"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func (s service) container() corev1.Container {
	c := s.config
	if c.Image == "" {
		s.fail("build", "a cluster cannot build: build and push the image, and name it with the key image")
	}
	s.checkExposed()
	container := corev1.Container{
		Name: c.Name, Image: c.Image, ImagePullPolicy: s.pullPolicy(),
		Command: literals(c.Entrypoint), Args: literals(c.Command), WorkingDir: c.WorkingDir,
		Ports: s.containerPorts(), Stdin: c.StdinOpen, TTY: c.Tty,
		Resources: s.resources(), ReadinessProbe: s.probe(), SecurityContext: s.security(),
	}
	// An empty list clears the image's own, which Kubernetes can do only by giving a command.
	if c.Entrypoint != nil && len(c.Entrypoint) == 0 {
		container.Command, container.Args = container.Args, nil
		if len(c.Command) == 0 {
			s.warn("entrypoint", "an empty one is ignored unless command is set")
		}
	} else if c.Command != nil && len(c.Command)+len(c.Entrypoint) == 0 {
		s.warn("command", "an empty one is ignored unless entrypoint is set")
	}
	s.setEnvironment(&container)
	return container
}

// literal keeps the kubelet from expanding $(NAME) and $$ in text.
func literal(text string) string {
	if strings.Contains(text, "$(") || strings.Contains(text, "$$") {
		return strings.ReplaceAll(text, "$", "$$")
	}
	return text
}

func literals(words []string) []string {
	var out []string
	for _, word := range words {
		out = append(out, literal(word))
	}
	return out
}

func (s service) pullPolicy() corev1.PullPolicy {
	switch policy := s.config.PullPolicy; policy {
	case "":
	case types.PullPolicyAlways:
		return corev1.PullAlways
	case types.PullPolicyNever:
		return corev1.PullNever
	case types.PullPolicyMissing, types.PullPolicyIfNotPresent:
		return corev1.PullIfNotPresent
	default:
		s.warn("pull_policy", "%q has no equivalent in Kubernetes, and is ignored", policy)
	}
	return ""
}

func (s service) resources() corev1.ResourceRequirements {
	list := func(r *types.Resource, cpus float32, memory types.UnitBytes) corev1.ResourceList {
		if r != nil {
			cpus, memory = cmp.Or(float32(r.NanoCPUs), cpus), cmp.Or(r.MemoryBytes, memory)
		}
		if cpus <= 0 && memory <= 0 {
			return nil
		}
		out := corev1.ResourceList{}
		if cpus > 0 {
			out[corev1.ResourceCPU] = *resource.NewMilliQuantity(max(int64(math.Round(float64(cpus)*1000)), 1), resource.DecimalSI)
		}
		if memory > 0 {
			out[corev1.ResourceMemory] = *resource.NewQuantity(int64(memory), resource.BinarySI)
		}
		return out
	}
	r := s.deploy().Resources
	limits, requests := list(r.Limits, s.config.CPUS, s.config.MemLimit), list(r.Reservations, 0, s.config.MemReservation)
	// A limit reserves nothing in Compose. Kubernetes would copy it into a request that is missing.
	all := corev1.ResourceList{}
	for name := range limits {
		all[name] = resource.Quantity{}
	}
	if maps.Copy(all, requests); len(all) == 0 {
		return corev1.ResourceRequirements{}
	}
	return corev1.ResourceRequirements{Limits: limits, Requests: all}
}

// probe returns the health check as a readiness probe: Compose does not restart an unhealthy container either.
// A start period needs no counterpart, since a pod is unready until its first success.
func (s service) probe() *corev1.Probe {
	check := s.config.HealthCheck
	if check == nil || check.Disable || (len(check.Test) > 0 && check.Test[0] == "NONE") {
		return nil
	}
	if len(check.Test) < 2 {
		s.warn("healthcheck", "is ignored, since Kubernetes does not run an image's own check: add test")
		return nil
	}
	command := []string(check.Test[1:])
	if check.Test[0] == "CMD-SHELL" {
		command = []string{"/bin/sh", "-c", strings.Join(command, " ")}
	}
	const dockerTimeout = 30
	probe := &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: literals(command)}},
		PeriodSeconds: seconds(check.Interval), TimeoutSeconds: cmp.Or(seconds(check.Timeout), dockerTimeout),
	}
	if check.Retries != nil {
		probe.FailureThreshold = int32(min(*check.Retries, math.MaxInt32))
	}
	return probe
}

func seconds(d *types.Duration) int32 {
	if d == nil {
		return 0
	}
	return int32(min(math.Ceil(time.Duration(*d).Seconds()), math.MaxInt32))
}

func (s service) security() *corev1.SecurityContext {
	c := s.config
	var security corev1.SecurityContext
	user, group, _ := strings.Cut(c.User, ":")
	security.RunAsUser, security.RunAsGroup = s.numericID("user", user), s.numericID("user", group)
	if c.Privileged {
		security.Privileged = new(true)
	}
	if c.ReadOnly {
		security.ReadOnlyRootFilesystem = new(true)
	}
	if len(c.CapAdd)+len(c.CapDrop) > 0 {
		security.Capabilities = &corev1.Capabilities{Add: capabilities(c.CapAdd), Drop: capabilities(c.CapDrop)}
	}
	if security == (corev1.SecurityContext{}) {
		return nil
	}
	return &security
}

func (s service) numericID(key, name string) *int64 {
	if name == "root" {
		name = "0"
	}
	id, err := strconv.ParseInt(name, 10, 32)
	if err == nil {
		return &id
	}
	if name != "" {
		s.warn(key, "%q is ignored, since Kubernetes takes only numbers: write its ID", name)
	}
	return nil
}

func capabilities(names []string) []corev1.Capability {
	var out []corev1.Capability
	for _, name := range names {
		out = append(out, corev1.Capability(strings.TrimPrefix(strings.ToUpper(name), "CAP_")))
	}
	return out
}
