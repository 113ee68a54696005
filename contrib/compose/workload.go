package compose

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/davit/davit/manifest"
)

func (s service) deploy() types.DeployConfig {
	if s.config.Deploy == nil {
		return types.DeployConfig{}
	}
	return *s.config.Deploy
}

func (s service) addWorkload() {
	template, meta := s.podTemplate(), s.meta(s.config.Name)
	meta.Annotations = map[string]string{}
	s.annotate(meta.Annotations, "deploy.labels", s.deploy().Labels)
	replicas := int32(s.config.GetScale())
	if replicas < 0 || int(replicas) != s.config.GetScale() {
		s.fail("deploy.replicas", "%d is out of range: write the number of pods", s.config.GetScale())
	}
	if s.runsOnce() {
		if mode := s.deploy().Mode; strings.HasPrefix(mode, "global") {
			s.warn("deploy.mode", "%q is ignored: a service that is awaited to complete runs as one Job", mode)
		}
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		spec := batchv1.JobSpec{Template: template, Completions: &replicas, Parallelism: &replicas, BackoffLimit: s.retries()}
		s.add(&batchv1.Job{ObjectMeta: meta, Spec: spec})
		return
	}
	s.checkRestart()
	uses := func(kind func(corev1.Volume) bool) bool { return slices.ContainsFunc(template.Spec.Volumes, kind) }
	if readsSecret(template.Spec.Containers[0]) || uses(func(v corev1.Volume) bool { return v.ConfigMap != nil || v.Secret != nil }) {
		meta.Annotations[manifest.AnnotationRestartOnConfig] = "true"
	}
	selector := &metav1.LabelSelector{MatchLabels: s.selector()}
	switch mode := s.deploy().Mode; mode {
	case "global":
		s.add(&appsv1.DaemonSet{ObjectMeta: meta, Spec: appsv1.DaemonSetSpec{Selector: selector, Template: template}})
	case "", "replicated":
		spec := appsv1.DeploymentSpec{Replicas: &replicas, Selector: selector, Template: template}
		// An old and a new pod must not write to one volume, or listen on one node's port.
		if template.Spec.HostNetwork || uses(func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil }) {
			spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		}
		s.add(&appsv1.Deployment{ObjectMeta: meta, Spec: spec})
	default:
		s.fail("deploy.mode", "%q has no equivalent in Kubernetes: use replicated, global or replicated-job", mode)
	}
}

// runsOnce reports whether the service is meant to finish.
func (s service) runsOnce() bool {
	for _, other := range s.Services {
		if other.DependsOn[s.config.Name].Condition == types.ServiceConditionCompletedSuccessfully {
			return true
		}
	}
	return s.deploy().Mode == "replicated-job"
}

// retries returns how often a Job's pod is tried again, or nil for Kubernetes' default.
func (s service) retries() *int32 {
	restart := s.config.Restart
	if policy := s.deploy().RestartPolicy; policy != nil && policy.Condition != "" {
		restart = policy.Condition
	}
	if restart == "" || restart == types.RestartPolicyNo || restart == "none" {
		return new(int32(0))
	}
	if count, err := strconv.ParseInt(strings.TrimPrefix(restart, "on-failure:"), 10, 32); err == nil {
		return new(int32(count))
	}
	return nil
}

func (s service) checkRestart() {
	const text = "%q is ignored, and the container always restarts: for one that runs once, set deploy.mode to replicated-job"
	if restart := s.config.Restart; restart != "" && restart != types.RestartPolicyAlways && restart != types.RestartPolicyUnlessStopped {
		s.warn("restart", text, restart)
	}
	if policy := s.deploy().RestartPolicy; policy != nil && policy.Condition != "" && policy.Condition != "any" {
		s.warn("deploy.restart_policy.condition", text, policy.Condition)
	}
}

func (s service) podTemplate() corev1.PodTemplateSpec {
	c := s.config
	pod := corev1.PodSpec{
		Containers: []corev1.Container{s.container()},
		// A Service called redis would otherwise set REDIS_PORT to a URL, where programs expect a number.
		EnableServiceLinks:           new(false),
		AutomountServiceAccountToken: new(false),
	}
	if c.StopGracePeriod != nil {
		pod.TerminationGracePeriodSeconds = new(int64(seconds(c.StopGracePeriod)))
	}
	var groups []int64
	for _, group := range c.GroupAdd {
		if id := s.numericID("group_add", group); id != nil {
			groups = append(groups, *id)
		}
	}
	if groups != nil {
		pod.SecurityContext = &corev1.PodSecurityContext{SupplementalGroups: groups}
	}
	s.setNetwork(&pod)
	s.mountAll(&pod)

	labels := map[string]string{}
	for _, file := range c.LabelFiles {
		if err := s.variables.readFile(resolve(s.dir, file), "", labels, s.Environment); err != nil {
			s.fail("label_file", "%v", err)
		}
	}
	maps.Copy(labels, c.Labels)
	annotations := map[string]string{}
	s.annotate(annotations, "labels", labels)
	s.annotate(annotations, "annotations", c.Annotations)
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: s.selector(), Annotations: annotations}, Spec: pod}
}

// annotate copies Compose's labels, whose values Kubernetes' own labels are too strict for.
func (s service) annotate(annotations map[string]string, key string, values map[string]string) {
	for name, value := range values {
		if len(validation.IsQualifiedName(strings.ToLower(name))) > 0 {
			s.warn(key, "%q cannot name an annotation, and is ignored", name)
			continue
		}
		annotations[name] = value
	}
}
