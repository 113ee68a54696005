package diagnose

import (
	"context"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	psapi "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/davit/davit/internal/apiserver"
	"github.com/davit/davit/internal/fields"
	"github.com/davit/davit/internal/object"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/release"
)

const securityRemedy = "change the pod's security settings, or the namespace's label " + psapi.EnforceLevelLabel

// checkAdmission finds the pods that the server would refuse, though it takes their workloads. Only a dry run shows the
// cluster's own defaults, exemptions and policies. Where none can be had, the namespace's labels decide.
func (s *survey) checkAdmission(ctx context.Context, workloads []*workload) {
	arrivals := s.plan.Arrivals()
	inParallel(ctx, s, workloads, func(w *workload) {
		if w.Is(object.Pod) && w.Unverified == "" { // the preflight has tried it
			w.admitted = !s.refused[w.Ref] && w.Writes()
			return
		}
		if arrivals[object.NamespaceRef(w.Ref.Namespace)] || (s.refused[w.Ref] && w.Action != release.ActionAdopt) {
			s.checkLabels(ctx, w)
			return
		}
		err := s.tryPod(ctx, w)
		refusal := apiserver.RefusalOf(err)
		switch w.admitted = err == nil; {
		case w.admitted:
			return
		case refusal.Cause == apiserver.OverQuota: // which is judged last, and added up elsewhere
			if _, known := s.listLive(ctx, checkQuota, coreKind("ResourceQuota"), w.Ref.Namespace); !known && w.old == nil {
				s.note(w.idle(), checkQuota, w.Ref, quotaRemedy, "its pods would be refused: %v", err)
			}
			return
		case refusal.Cause == apiserver.NoRight, !refusal.Answered:
			s.unchecked(checkAdmission, "dry-run a pod in namespace "+w.Ref.Namespace, err)
		case refusal.Cause == apiserver.NoAccount, refusal.Cause == apiserver.Uncounted, refusal.Cause == apiserver.NoDryRun,
			refusal.Cause == apiserver.Other && refusal.Missing, plan.Excuse(w.Ref, w.tree, err, arrivals) != "":
		case refusal.Cause == apiserver.NoClass && s.wanted[classRef(refusal.By[0].Kind, refusal.By[0].Name)] != nil:
		default:
			w.classless = refusal.Cause == apiserver.NoClass
			mendable := refusal.Cause == apiserver.NoWebhook && len(s.plan.Rendering.Backers(refusal.Service)) > 0
			s.note(w.idle() || mendable, admissionCheck(refusal), w.Ref, admissionRemedy(refusal), "its pods would be refused: %v", err)
			if refusal.Cause == apiserver.ByNamespace {
				return
			}
		}
		s.checkLabels(ctx, w)
	})
}

// tryPod dry-runs one of a workload's pods. An account that is absent must not hide what else is wrong.
func (s *survey) tryPod(ctx context.Context, w *workload) (err error) {
	pod := w.pod.DeepCopy()
	pod.Name = "check-" + object.Digest([]byte(w.Ref.String()))[:8]
	for range 2 {
		_, err = apiserver.Call(ctx, s.api(), func() (*corev1.Pod, error) {
			return s.api().Cluster.Typed().CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		})
		if apiserver.RefusalOf(err).Cause != apiserver.NoAccount {
			break
		}
		pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount = "", ""
	}
	return err
}

// checkLabels holds a pod against the Pod Security level that its namespace will enforce.
func (s *survey) checkLabels(ctx context.Context, w *workload) {
	ref, labels := object.NamespaceRef(w.Ref.Namespace), map[string]string{}
	if step := s.wanted[ref]; step != nil {
		if step.Live != nil { // without those that the manifest has dropped
			ours := fields.Owned(fields.Applied(step.Live.ManagedFields, s.settings.FieldManager))
			maps.Copy(labels, step.Live.Labels)
			maps.DeleteFunc(labels, func(key, _ string) bool { return ours.Has(fields.Names("metadata", "labels", key)) })
		}
		maps.Copy(labels, fields.Strings(step.Manifest(), "metadata", "labels"))
	} else if live, err := s.api().Meta(ctx, ref, ""); err != nil {
		s.unchecked(checkPodSecurity, "get namespace "+ref.Name, err)
	} else if live != nil {
		labels = live.Labels
	}
	open := psapi.LevelVersion{Level: psapi.LevelPrivileged, Version: psapi.LatestVersion()}
	levels, _ := psapi.PolicyToEvaluate(labels, psapi.Policy{Enforce: open, Audit: open, Warn: open}) // a bad label counts as restricted
	if served, err := psapi.ParseVersion("v1." + strings.TrimSuffix(s.api().APIs.Version.Minor, "+")); err == nil && levels.Enforce.Latest() {
		levels.Enforce.Version = served
	}
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		s.unchecked(checkPodSecurity, "evaluate Pod Security", err)
	} else if result := policy.AggregateCheckResults(evaluator.EvaluatePod(levels.Enforce, &w.pod.ObjectMeta, &w.pod.Spec)); !result.Allowed {
		s.note(w.idle(), checkPodSecurity, w.Ref, securityRemedy, "its pods would violate PodSecurity %q: %s", levels.Enforce.String(), result.ForbiddenDetail())
	}
}

func admissionCheck(refusal apiserver.Refusal) string {
	switch refusal.Cause {
	case apiserver.ByNamespace:
		return checkPodSecurity
	case apiserver.Limited:
		return checkQuota
	}
	return checkAdmission
}

func admissionRemedy(refusal apiserver.Refusal) string {
	switch refusal.Cause {
	case apiserver.ByNamespace:
		return securityRemedy
	case apiserver.Limited:
		return "set resources that the namespace's quotas and limit ranges take"
	case apiserver.NoWebhook, apiserver.NoConversion:
		return "bring the webhook back, or remove its configuration"
	case apiserver.NoClass, apiserver.NoAccount:
		return "create it, or name another"
	}
	return "change the object so that the cluster takes it"
}
