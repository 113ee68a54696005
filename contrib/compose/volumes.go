package compose

import (
	"cmp"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/compose-spec/compose-go/v2/types"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// mountAll gives the pod's container its volumes, secrets and configs.
func (s service) mountAll(pod *corev1.PodSpec) {
	for _, v := range s.config.Volumes {
		at := corev1.VolumeMount{MountPath: v.Target, ReadOnly: v.ReadOnly}
		switch {
		case !path.IsAbs(v.Target):
			s.fail("volumes", "%q is no absolute path in the container: write source:/path, with a source of two letters or more", v.Target)
		case v.Type == types.VolumeTypeBind:
			s.mountBind(pod, at, v.Source)
		case v.Type == types.VolumeTypeTmpfs:
			mount(pod, at, inMemory(cmp.Or(v.Tmpfs, &types.ServiceVolumeTmpfs{}).Size))
		case v.Type != types.VolumeTypeVolume:
			s.fail("volumes", "the type %q has no equivalent in Kubernetes here: use a named volume", v.Type)
		case v.Source == "":
			s.warn("volumes", "%s has no name, so it starts empty with each pod: name it to keep its data", v.Target)
			mount(pod, at, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
		default:
			if v.Volume != nil {
				at.SubPath = v.Volume.Subpath
			}
			if config := s.Volumes[v.Source]; config.External {
				s.mountClaim(pod, at, s.externalName("volumes", config.Name))
			} else {
				s.mountClaim(pod, at, s.addClaim(objectName(v.Source), "the volume "+v.Source))
				makeWritable(pod, at)
			}
		}
	}
	for _, entry := range s.config.Tmpfs {
		target, options, _ := strings.Cut(entry, ":")
		if options != "" {
			s.warn("tmpfs", "the options of %s are ignored: for a size, use the long form under volumes", target)
		}
		mount(pod, corev1.VolumeMount{MountPath: target}, inMemory(0))
	}
	if s.config.ShmSize > 0 {
		mount(pod, corev1.VolumeMount{MountPath: "/dev/shm"}, inMemory(s.config.ShmSize))
	}
	for _, ref := range s.config.Secrets {
		s.mountSecret(pod, types.FileReferenceConfig(ref))
	}
	for _, ref := range s.config.Configs {
		s.mountConfig(pod, types.FileReferenceConfig(ref))
	}
}

// mount adds a mount. A claim that is mounted twice must be one volume, or the kubelet never starts the pod.
func mount(pod *corev1.PodSpec, at corev1.VolumeMount, source corev1.VolumeSource) {
	i := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.EmptyDir == nil && reflect.DeepEqual(v.VolumeSource, source) })
	if i < 0 {
		i = len(pod.Volumes)
		pod.Volumes = append(pod.Volumes, corev1.Volume{Name: "volume-" + strconv.Itoa(i), VolumeSource: source})
	}
	at.Name = pod.Volumes[i].Name
	pod.Containers[0].VolumeMounts = append(pod.Containers[0].VolumeMounts, at)
}

func inMemory(size types.UnitBytes) corev1.VolumeSource {
	dir := &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}
	if size > 0 {
		dir.SizeLimit = resource.NewQuantity(int64(size), resource.BinarySI)
	}
	return corev1.VolumeSource{EmptyDir: dir}
}

func (s service) addClaim(name, owner string) string {
	if s.reserve("volumes", "PersistentVolumeClaim", name, owner) {
		s.add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: s.options.claimSize}},
		}})
	}
	return name
}

func (s service) mountClaim(pod *corev1.PodSpec, at corev1.VolumeMount, name string) {
	before := len(pod.Volumes)
	mount(pod, at, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
	if len(pod.Volumes) == before {
		return
	}
	if s.claimUsers[name] += s.config.GetScale(); s.claimUsers[name] > 1 || s.deploy().Mode == "global" {
		s.warn("volumes", "several pods mount the claim %s: they must share a node, unless it is made ReadWriteMany", name)
	}
}

// makeWritable lets a container that does not run as root write to a new claim, which belongs to root.
func makeWritable(pod *corev1.PodSpec, at corev1.VolumeMount) {
	user := pod.Containers[0].SecurityContext
	if at.ReadOnly || user == nil || (user.RunAsUser != nil && *user.RunAsUser == 0) {
		return
	}
	if group := cmp.Or(user.RunAsGroup, user.RunAsUser); group != nil {
		pod.SecurityContext = cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
		// Otherwise each start would go through all files again, and undo the modes that a database has given them.
		pod.SecurityContext.FSGroup, pod.SecurityContext.FSGroupChangePolicy = group, new(corev1.FSGroupChangeOnRootMismatch)
	}
}

func (s service) externalName(key, name string) string {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		s.fail(key, "the external %q cannot be an object's name: set its name to that of the object in the cluster", name)
	}
	return name
}

func (s service) mountSecret(pod *corev1.PodSpec, ref types.FileReferenceConfig) {
	config, name := types.FileObjectConfig(s.Secrets[ref.Source]), objectName(ref.Source)
	if config.External {
		name = s.externalName("secrets", config.Name)
	} else if s.reserve("secrets", "Secret", name, "the secret "+ref.Source) {
		s.add(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{ref.Source: s.content("secrets", config)}})
	}
	source := &corev1.SecretVolumeSource{SecretName: name, Items: []corev1.KeyToPath{item(ref)}}
	mount(pod, fileMount(ref, "/run/secrets"), corev1.VolumeSource{Secret: source})
}

func (s service) mountConfig(pod *corev1.PodSpec, ref types.FileReferenceConfig) {
	config, name := types.FileObjectConfig(s.Configs[ref.Source]), objectName(ref.Source)
	if config.External {
		name = s.externalName("configs", config.Name)
	} else if s.reserve("configs", "ConfigMap", name, "the config "+ref.Source) {
		s.add(configMap(name, map[string][]byte{ref.Source: s.content("configs", config)}))
	}
	mount(pod, fileMount(ref, "/"), fromConfigMap(name, item(ref)))
}

func (s service) content(key string, config types.FileObjectConfig) []byte {
	switch {
	case config.File != "":
		data, err := readBytes(resolve(s.dir, config.File), s.budget)
		if err != nil {
			s.fail(key, "%v", err)
		}
		return data
	case config.Environment != "":
		// For an included file's secret, the loader has looked in that file's own .env.
		value, set := s.Environment[config.Environment]
		if !set && config.Content == "" {
			s.fail(key, "the variable %s is not set: set it in .env", config.Environment)
		}
		return []byte(cmp.Or(config.Content, value))
	}
	return []byte(config.Content)
}

func item(ref types.FileReferenceConfig) corev1.KeyToPath {
	item := corev1.KeyToPath{Key: ref.Source, Path: ref.Source}
	if ref.Mode != nil {
		item.Mode = new(int32(*ref.Mode & 0o777))
	}
	return item
}

func fileMount(ref types.FileReferenceConfig, dir string) corev1.VolumeMount {
	target := cmp.Or(ref.Target, ref.Source)
	if !path.IsAbs(target) {
		target = path.Join(dir, target)
	}
	return corev1.VolumeMount{MountPath: target, SubPath: ref.Source, ReadOnly: true}
}

func configMap(name string, files map[string][]byte) *corev1.ConfigMap {
	m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{}, BinaryData: map[string][]byte{}}
	for key, data := range files {
		if utf8.Valid(data) {
			m.Data[key] = string(data)
		} else {
			m.BinaryData[key] = data
		}
	}
	return m
}

func fromConfigMap(name string, items ...corev1.KeyToPath) corev1.VolumeSource {
	return corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Items: items}}
}
