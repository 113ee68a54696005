package compose

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pkg/errors"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// setEnvironment puts the variables of env files, where people keep passwords, into a Secret.
func (s service) setEnvironment(container *corev1.Container) {
	fromFiles := map[string]string{}
	for _, file := range s.config.EnvFiles {
		path := resolve(s.dir, file.Path)
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
			s.warn("env_file", "%s is empty", file.Path) // as a failed export leaves it
		}
		err := s.variables.readFile(path, file.Format, fromFiles, s.Environment)
		if err != nil && (bool(file.Required) || !errors.Is(err, fs.ErrNotExist)) {
			s.fail("env_file", "%v", err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.config.Environment)) {
		// The loader has looked up the names without a value; those that are left are unset.
		if value := s.config.Environment[name]; value != nil {
			container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: literal(*value)})
		}
		delete(fromFiles, name)
	}
	ref := corev1.LocalObjectReference{Name: objectName(s.config.Name + "-env")}
	if len(fromFiles) == 0 || !s.reserve("env_file", "Secret", ref.Name, "the env files of "+s.config.Name) {
		return
	}
	secret := &corev1.Secret{ObjectMeta: s.meta(ref.Name), Data: map[string][]byte{}}
	var named []corev1.EnvVar
	renamed := false
	for _, name := range slices.Sorted(maps.Keys(fromFiles)) {
		key := name
		if len(validation.IsConfigMapKey(name)) > 0 {
			if !isVariable(name, fromFiles[name]) {
				// The name is left out: it is often a line of a value that lacks its quotes.
				s.fail("env_file", "a variable's name cannot be a key of a Secret, nor be given to a container: "+
					"use ASCII without spaces, and put a value of several lines in quotes")
				return
			}
			key, renamed = fmt.Sprintf("variable-%x", sha256.Sum224([]byte(name))), true
		}
		secret.Data[key] = []byte(fromFiles[name])
		named = append(named, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: ref, Key: key}}})
	}
	s.add(secret)
	if renamed { // envFrom would call the variable by its key
		container.Env = append(container.Env, named...)
		return
	}
	container.EnvFrom = []corev1.EnvFromSource{{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: ref}}}
}

// isVariable reports whether a container can have a variable of that name, which then shows in its pod.
// The last line of a value in base64 reads as a name with nothing but padding after it.
func isVariable(name, value string) bool {
	base64Tail := strings.Trim(value, "=") == "" && strings.ContainsAny(name, "+/")
	return len(validation.IsRelaxedEnvVarName(name)) == 0 && !strings.Contains(name, " ") && !base64Tail
}

// readsSecret reports whether a container has variables from env files.
func readsSecret(container corev1.Container) bool {
	return len(container.EnvFrom) > 0 || slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.ValueFrom != nil })
}
