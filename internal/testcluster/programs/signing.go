package programs

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/pkg/errors"
)

const (
	cosignVersion = "3.0.4"
	ageVersion    = "1.3.1"
	sopsVersion   = "3.13.1"
)

// SOPS is sops.
func SOPS() Spec {
	return Spec{
		Name:     "sops-" + sopsVersion,
		Programs: []string{"sops"},
		Conda:    []string{"go-sops=" + sopsVersion},
		Downloads: func(goos, goarch string) []Download {
			start := fmt.Sprintf("https://github.com/getsops/sops/releases/download/v%[1]s/sops-v%[1]s", sopsVersion)
			return []Download{{URL: fmt.Sprintf("%s.%s.%s", start, goos, goarch), ChecksumURL: start + ".checksums.txt", Program: "sops"}}
		},
		Fix: getMicromamba + ", or allow downloads from github.com.",
	}
}

// Age is age-keygen. Without micromamba it is built, since it is small.
func Age() Spec {
	return Spec{
		Name: "age-" + ageVersion, Programs: []string{"age-keygen"}, UsePATH: true,
		Conda: []string{"age=" + ageVersion},
		Build: func(ctx context.Context, bin string) error {
			cmd := exec.CommandContext(ctx, "go", "install", "filippo.io/age/cmd/age-keygen@v"+ageVersion)
			cmd.Env = append(os.Environ(), "GOBIN="+bin, "GOFLAGS=")
			out, err := cmd.CombinedOutput()
			return errors.Wrapf(err, "building it from source:\n%s", out)
		},
		Fix: getMicromamba + ", or install the system's package age.",
	}
}

// Cosign is cosign.
func Cosign() Spec {
	return Spec{
		Name:     "cosign-" + cosignVersion,
		Programs: []string{"cosign"},
		Conda:    []string{"cosign=" + cosignVersion},
		Downloads: func(goos, goarch string) []Download {
			start := "https://github.com/sigstore/cosign/releases/download/v" + cosignVersion + "/cosign"
			return []Download{{URL: fmt.Sprintf("%s-%s-%s", start, goos, goarch), ChecksumURL: start + "_checksums.txt", Program: "cosign"}}
		},
		Fix: getMicromamba + ", or allow downloads from github.com.",
	}
}

// GnuPG is gpg, with the agent that making a key needs and the program that ends it.
func GnuPG() Spec {
	return Spec{
		Name: "gnupg", Programs: []string{"gpg", "gpg-agent", "gpgconf"}, UsePATH: true,
		Conda: []string{"gnupg"},
		Fix:   getMicromamba + ", or install the system's package gnupg.",
	}
}
