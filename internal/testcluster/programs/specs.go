package programs

import (
	"cmp"
	"fmt"
	"os"
	"strings"
)

const (
	kubeVersion = "1.34.3"
	etcdVersion = "v3.6.4"
	helmVersion = "4.2.0"

	getMicromamba = "Put micromamba on PATH (https://mamba.readthedocs.io)"
)

// ControlPlane is etcd, kube-apiserver and kube-controller-manager. $KUBEBUILDER_ASSETS is used if it holds all
// three, unless $DAVIT_KUBE_VERSION asks for a certain version. The makers build the servers for Linux only.
func ControlPlane() Spec {
	version := strings.TrimPrefix(os.Getenv("DAVIT_KUBE_VERSION"), "v")
	var dirs []string
	if version == "" {
		dirs = []string{os.Getenv("KUBEBUILDER_ASSETS")}
	}
	version = cmp.Or(version, kubeVersion)
	return Spec{
		Name:     "kubernetes-" + version,
		Programs: []string{"etcd", "kube-apiserver", "kube-controller-manager"},
		Dirs:     dirs,
		Conda:    []string{"kubernetes-server=" + version, "etcd"},
		Downloads: func(goos, goarch string) []Download {
			if goos != "linux" {
				return nil
			}
			etcd := "https://github.com/etcd-io/etcd/releases/download/" + etcdVersion
			return []Download{
				{URL: fmt.Sprintf("%s/etcd-%s-linux-%s.tar.gz", etcd, etcdVersion, goarch), ChecksumURL: etcd + "/SHA256SUMS"},
				kubeDownload(version, goos, goarch, "kube-apiserver"),
				kubeDownload(version, goos, goarch, "kube-controller-manager"),
			}
		},
		Fix: getMicromamba + ", or set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kube-controller-manager.",
	}
}

// Kubectl is kubectl, in the control plane's default version.
func Kubectl() Spec {
	return Spec{
		Name:     "kubectl-" + kubeVersion,
		Programs: []string{"kubectl"},
		Conda:    []string{"kubernetes-client=" + kubeVersion},
		Downloads: func(goos, goarch string) []Download {
			return []Download{kubeDownload(kubeVersion, goos, goarch, "kubectl")}
		},
		Fix: getMicromamba + ", or allow downloads from dl.k8s.io.",
	}
}

// Helm is helm 4.2.
func Helm() Spec {
	return Spec{
		Name:     "helm-" + helmVersion,
		Programs: []string{"helm"},
		Conda:    []string{"kubernetes-helm=" + helmVersion},
		Downloads: func(goos, goarch string) []Download {
			url := fmt.Sprintf("https://get.helm.sh/helm-v%s-%s-%s.tar.gz", helmVersion, goos, goarch)
			return []Download{{URL: url, ChecksumURL: url + ".sha256sum"}}
		},
		Fix: getMicromamba + ", or allow downloads from get.helm.sh.",
	}
}

// Helmfile is helmfile 1.5, which needs Helm.
func Helmfile() Spec {
	const version = "1.5.2"
	return Spec{
		Name:     "helmfile-" + version,
		Programs: []string{"helmfile"},
		Conda:    []string{"helmfile=" + version, "kubernetes-helm=" + helmVersion},
		Downloads: func(goos, goarch string) []Download {
			prefix := fmt.Sprintf("https://github.com/helmfile/helmfile/releases/download/v%s/helmfile_%[1]s_", version)
			return []Download{{URL: prefix + goos + "_" + goarch + ".tar.gz", ChecksumURL: prefix + "checksums.txt"}}
		},
		Fix: getMicromamba + ", or allow downloads from github.com.",
	}
}

func kubeDownload(version, goos, goarch, program string) Download {
	url := fmt.Sprintf("https://dl.k8s.io/release/v%s/bin/%s/%s/%s", version, goos, goarch, program)
	return Download{URL: url, ChecksumURL: url + ".sha256"}
}
