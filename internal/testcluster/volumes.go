package testcluster

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Provisioner is the name under which the simulated node makes volumes.
const Provisioner = "sim.test"

const provisionedBy = "pv.kubernetes.io/provisioned-by"

// useClaims provisions the pod's claims. It returns their number, and the name of one that does not exist.
func (k *kubelet) useClaims(ctx context.Context, pod *corev1.Pod) (n int, missing string, err error) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		n++
		obj, _, _ := k.claims.GetByKey(pod.Namespace + "/" + v.PersistentVolumeClaim.ClaimName)
		if claim, ok := obj.(*corev1.PersistentVolumeClaim); !ok {
			missing = v.PersistentVolumeClaim.ClaimName
		} else if err := k.provision(ctx, claim, true); err != nil {
			return 0, "", err
		}
	}
	return n, missing, nil
}

// provision makes a volume for a claim that has none, whether or not its class exists. The controller manager binds them.
func (k *kubelet) provision(ctx context.Context, claim *corev1.PersistentVolumeClaim, used bool) error {
	if claim.Spec.VolumeName != "" || claim.DeletionTimestamp != nil || k.reserved(claim) {
		return nil
	}
	name := "pvc-" + string(claim.UID)
	spec := corev1.PersistentVolumeSpec{
		Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, VolumeMode: claim.Spec.VolumeMode,
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Provisioner, VolumeHandle: name}},
		ClaimRef: &corev1.ObjectReference{
			APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID,
		},
	}
	if className := claim.Spec.StorageClassName; className != nil && *className != "" {
		spec.StorageClassName = *className
		class, err := k.client.StorageV1().StorageClasses().Get(ctx, *className, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err):
		case err != nil:
			return err
		case !used && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer:
			return nil
		default:
			spec.PersistentVolumeReclaimPolicy = *class.ReclaimPolicy
		}
	}
	_, err := k.client.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{provisionedBy: Provisioner}}, Spec: spec,
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// reserved reports whether a volume is already set aside for the claim.
func (k *kubelet) reserved(claim *corev1.PersistentVolumeClaim) bool {
	for _, obj := range k.volumes.List() {
		ref := obj.(*corev1.PersistentVolume).Spec.ClaimRef
		if ref != nil && ref.Namespace == claim.Namespace && ref.Name == claim.Name && (ref.UID == "" || ref.UID == claim.UID) {
			return true
		}
	}
	return false
}

func (k *kubelet) reclaim(ctx context.Context, v *corev1.PersistentVolume) error {
	if v.Annotations[provisionedBy] != Provisioner || v.Status.Phase != corev1.VolumeReleased ||
		v.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete || v.DeletionTimestamp != nil {
		return nil
	}
	return k.client.CoreV1().PersistentVolumes().Delete(ctx, v.Name, *metav1.NewRVDeletionPrecondition(v.ResourceVersion))
}
