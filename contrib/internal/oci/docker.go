package oci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/pkg/errors"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"
)

// dockerCredential returns what docker login has stored for host, which may be nothing.
func dockerCredential(ctx context.Context, host string) (auth.Credential, error) {
	dir := os.Getenv("DOCKER_CONFIG")
	if home, err := os.UserHomeDir(); dir == "" && err == nil {
		dir = filepath.Join(home, ".docker")
	}
	if dir == "" {
		return auth.EmptyCredential, nil // many containers have no home
	}
	return storedCredential(ctx, filepath.Join(dir, "config.json"), host)
}

// storedCredential returns the login for host in a file like Docker's config.json, which need not exist.
func storedCredential(ctx context.Context, path, host string) (auth.Credential, error) {
	server := credentials.ServerAddressFromHostname(host)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(bytes.TrimSpace(data)) == 0 {
		return auth.EmptyCredential, nil
	}
	if err != nil {
		return auth.EmptyCredential, err
	}
	var config struct {
		CredsStore  string
		CredHelpers map[string]string
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return auth.EmptyCredential, errors.Wrap(err, path)
	}
	if helper := cmp.Or(config.CredHelpers[server], config.CredsStore); helper != "" {
		return askHelper(ctx, "docker-credential-"+helper, server)
	}
	if store, err := credentials.NewFileStore(path); err == nil {
		if credential, err := store.Get(ctx, server); err == nil {
			return credential, nil
		}
	}
	// The store's error quotes the decoded secret.
	return auth.EmptyCredential, errors.Errorf("%s: the login for %s is malformed", path, server)
}

// askHelper runs a credential helper. oras would let it print to this process's standard error.
func askHelper(ctx context.Context, program, server string) (auth.Credential, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(server), &stdout, &stderr
	cmd.WaitDelay = time.Second // an agent that the helper starts may keep the pipes open
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		// The protocol puts errors on standard output.
		message := strings.TrimSpace(stdout.String())
		if message == "credentials not found in native keychain" {
			return auth.EmptyCredential, nil
		}
		if said := strings.TrimSpace(message + " " + stderr.String()); said != "" {
			return auth.EmptyCredential, errors.Wrapf(err, "%s said %.500q", program, said)
		}
		return auth.EmptyCredential, errors.Wrap(err, program)
	}
	var answer struct{ Username, Secret string }
	if json.Unmarshal(stdout.Bytes(), &answer) != nil {
		return auth.EmptyCredential, errors.Errorf("%s gave a malformed answer", program)
	}
	if answer.Username == "<token>" {
		return auth.Credential{RefreshToken: answer.Secret}, nil
	}
	return auth.Credential{Username: answer.Username, Password: answer.Secret}, nil
}
