package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pkg/errors"
	"github.com/spf13/cobra"

	"github.com/davit/davit/contrib/compose"
	"github.com/davit/davit/contrib/helm"
	"github.com/davit/davit/contrib/internal/limit"
	"github.com/davit/davit/contrib/kustomize"
	"github.com/davit/davit/contrib/timoni"
	"github.com/davit/davit/manifest"
)

const sourceHelp = `SOURCE is a file or folder of manifests, - for the standard input, or a Helm chart,
Timoni module, kustomization or Compose file. They are told apart by their files, or
at oci://HOST/NAME by their media type. With --repo, SOURCE is a chart's name;
REPO/CHART is one in a repository of helm repo add.`

// sourceKind is a kind of source, as messages name it.
type sourceKind string

const (
	kindBuiltIn   sourceKind = "built in"
	kindManifests sourceKind = "plain manifests"
	kindChart     sourceKind = "a chart"
	kindModule    sourceKind = "a Timoni module"
	kindKustomize sourceKind = "a kustomization"
	kindCompose   sourceKind = "a Compose file"
)

// sourceFlags say how to read SOURCE, and give it values.
type sourceFlags struct {
	valueFlags
	helmFlags
	generatedFlags
	version, repo, pkg, cacheDir      string
	devel, subNotes, plainHTTP        bool
	creds, username, password, caFile string
	profiles                          []string
	mirrorFlags
	verifyFlags
	// transport is nil for the default.
	transport http.RoundTripper
	// pipeName is set if SOURCE can be read only once, and piped is then what it held.
	pipeName string
	piped    []byte
}

func newSourceFlags(cmd *cobra.Command) *sourceFlags {
	f, set := &sourceFlags{}, cmd.Flags()
	f.addValueFlags(set)
	f.addLimitFlags(set)
	f.addHelmFlags(set)
	f.addGeneratedFlags(set)
	set.StringVar(&f.version, "version", "", "the `version` of a chart or module, or a constraint for a chart (default the newest)")
	set.BoolVar(&f.devel, "devel", false, "let a chart's pre-releases count as versions")
	set.StringVar(&f.repo, "repo", "", "the `URL` of the chart repository that holds SOURCE, or @REPO")
	set.BoolVar(&f.subNotes, "sub-notes", false, "add the notes of sub-charts")
	set.StringVar(&f.pkg, "package", "", "the CUE `package` of a Timoni module (default main)")
	if dir, err := os.UserCacheDir(); err == nil {
		f.cacheDir = filepath.Join(dir, "davit", "modules")
	}
	set.StringVar(&f.cacheDir, "cache-dir", f.cacheDir, "the `folder` that keeps pulled Timoni modules and the dependencies of charts; empty for none")
	set.StringSliceVar(&f.profiles, "profile", nil, "the `profiles` of a Compose file to turn on")
	set.StringVar(&f.creds, "creds", "", "`USER:PASSWORD`, or a token, for the registry or repository (default Helm's or Docker's)")
	set.StringVar(&f.username, "username", "", "the `user` of --creds, given apart")
	set.StringVar(&f.password, "password", "", "the `password` of --creds, given apart")
	set.StringVar(&f.caFile, "ca-file", "", "trust the authorities in this PEM `file` for the registry or repository")
	set.BoolVar(&f.plainHTTP, "plain-http", false, "reach the registry without TLS")
	f.addMirrorFlags(set)
	f.addVerifyFlags(set)
	cmd.MarkFlagsMutuallyExclusive("creds", "username")
	cmd.MarkFlagsMutuallyExclusive("creds", "password")
	return f
}

// load returns the source at location, and the user's values, which are nil if there are none.
func (f *sourceFlags) load(s *session, location string) (manifest.Source, manifest.Values, error) {
	inputs := append(slices.Clone(f.files), location)
	if first := slices.Index(inputs, stream); first >= 0 && slices.Contains(inputs[first+1:], stream) {
		return nil, nil, errStdinTwice
	}
	if err := cmp.Or(f.checkLimits(), f.checkHelmFlags(), f.prepareAccess(s)); err != nil {
		return nil, nil, err
	}
	ctx, cancel := s.bounded()
	defer cancel()
	kind, err := f.detect(ctx, s, location)
	if err != nil {
		return nil, nil, err
	}
	if err := checkFlagsFit(s, kind); err != nil {
		return nil, nil, err
	}
	if err := f.prepareVerify(s, kind, f.caFile); err != nil {
		return nil, nil, err
	}
	src, err := f.transformed(s, f.source(s, kind, location))
	if err != nil {
		return nil, nil, err
	}
	values, err := f.values(s, kind)
	return src, values, err
}

// transformed returns src with the program's changes, and then the user's.
func (f *sourceFlags) transformed(s *session, src manifest.Source) (manifest.Source, error) {
	if len(s.transformers) > 0 {
		src = manifest.Transform(src, s.transformers...)
	}
	return f.mirrored(src)
}

func (f *sourceFlags) prepareAccess(s *session) error {
	if f.creds != "" {
		var paired bool
		if f.username, f.password, paired = strings.Cut(f.creds, ":"); !paired {
			f.username, f.password = "", f.creds
		}
	}
	if f.caFile == "" {
		return nil
	}
	pem, err := readFile(f.caFile, limit.Bytes)
	if err != nil {
		return errors.WithMessage(err, "--ca-file")
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	if !pool.AppendCertsFromPEM(pem) {
		return errors.Errorf("--ca-file: %s holds no certificate in PEM form", f.caFile)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: pool, MinVersion: tls.VersionTLS12}}
	f.transport, s.closers = transport, append(s.closers, transport.CloseIdleConnections)
	return nil
}

func (f *sourceFlags) detect(ctx context.Context, s *session, location string) (sourceKind, error) {
	switch {
	case s.sources[location] != nil:
		return kindBuiltIn, nil
	case location == "":
		return "", errors.New("SOURCE is empty")
	case f.repo == "" && readOnce(location):
		return f.readPipe(s, location)
	case strings.HasPrefix(location, "oci://"):
		isChart, err := helm.DetectOCI(ctx, location, append(f.chartOptions(), f.forChart...)...)
		if isChart {
			return kindChart, err
		}
		return kindModule, err
	case f.repo != "", helm.Detect(location):
		return kindChart, nil
	case strings.Contains(location, "://"):
		return "", errors.New("the URL is neither oci:// nor a chart's archive: for a chart repository, give it as --repo and the chart's name as SOURCE")
	case timoni.Detect(location):
		return kindModule, nil
	case kustomize.Detect(location):
		return kindKustomize, nil
	case compose.Detect(location):
		return kindCompose, nil
	}
	if _, err := os.Stat(location); errors.Is(err, os.ErrNotExist) {
		if named, err := f.helmConfig.Detect(location); named || err != nil {
			return kindChart, errors.WithMessagef(err, "%s: no such file or directory, and no repository is known", location)
		}
		return "", errors.Errorf("%s: no such file or directory (a chart in a repository needs --repo, or helm repo add)", location)
	}
	return kindManifests, nil
}

// readPipe reads a source that has no file name to go by, and tells its kind by its text.
func (f *sourceFlags) readPipe(s *session, location string) (_ sourceKind, err error) {
	if f.pipeName, f.piped, err = s.read(location); err != nil || len(f.piped) > limit.ComposeBytes {
		return kindManifests, err
	}
	if top, err := manifest.ParseValues(f.pipeName, f.piped); err == nil && top["kind"] == nil && (top["services"] != nil || top["include"] != nil) {
		return kindCompose, nil
	}
	return kindManifests, nil
}

// checkFlagsFit refuses a flag that would choose what is deployed, if the source cannot honour it.
func checkFlagsFit(s *session, kind sourceKind) error {
	for _, fit := range []struct {
		flag string
		ok   bool
	}{
		{"version", kind == kindChart || kind == kindModule}, {"repo", kind == kindChart}, {"package", kind == kindModule}, {"profile", kind == kindCompose},
		{"post-renderer", kind == kindChart},
		{"keep-generated", kind == kindChart}, {"regenerate", kind == kindChart},
	} {
		if flag := s.cmd.Flags().Lookup(fit.flag); !fit.ok && flag.Value.String() != flag.DefValue {
			return errors.Errorf("--%s does not apply: the source is %s", fit.flag, kind)
		}
	}
	return nil
}

func (f *sourceFlags) source(s *session, kind sourceKind, location string) manifest.Source {
	switch {
	case kind == kindBuiltIn:
		return s.sources[location]
	case kind == kindChart:
		return helm.Chart(location, append(f.chartOptions(), f.forChart...)...)
	case kind == kindModule:
		return timoni.Module(location, append(f.moduleOptions(), f.forModule...)...)
	case kind == kindKustomize:
		return kustomize.Path(location)
	case kind == kindCompose:
		opts := []compose.Option{compose.WithEnvironment(os.Environ())}
		if len(f.profiles) > 0 {
			opts = append(opts, compose.WithProfiles(f.profiles...))
		}
		if f.pipeName != "" { // its paths start from the working folder, as with docker compose -f -
			return compose.YAML(filepath.Base(f.pipeName), f.piped, opts...)
		}
		return compose.Path(location, opts...)
	case f.pipeName == "":
		return manifest.Path(location)
	}
	return manifest.SourceFunc(func(context.Context, manifest.Input) (*manifest.Bundle, error) {
		objects, warnings, err := manifest.Parse(f.pipeName, f.piped)
		if len(objects) == 0 { // as when the command before the pipe has failed
			warnings = append(warnings, f.pipeName+" holds no object")
		}
		return manifest.NewBundle(objects, warnings...), err
	})
}

func (f *sourceFlags) chartOptions() []helm.Option {
	return append(isolation(&f.limitFlags, helm.WithIsolation),
		helm.WithVersion(f.version), helm.WithPrereleases(f.devel), helm.WithRepository(f.repo), helm.WithSubNotes(f.subNotes),
		helm.WithCredentials(f.username, f.password), helm.WithPlainHTTP(f.plainHTTP), helm.WithTransport(f.transport),
		helm.WithConfig(f.helmConfig), helm.WithDependencyUpdate(f.dependencyUpdate), helm.WithCache(f.cacheDir),
		helm.WithPostRenderer(f.postRenderer, f.postRendererArgs...),
		helm.WithKeepGenerated(f.keepGenerated), helm.WithRegenerate(f.regenerate...),
	)
}

func (f *sourceFlags) moduleOptions() []timoni.Option {
	return append(isolation(&f.limitFlags, timoni.WithIsolation),
		timoni.WithVersion(f.version), timoni.WithPackage(f.pkg), timoni.WithCache(f.cacheDir),
		timoni.WithCredentials(f.username, f.password), timoni.WithPlainHTTP(f.plainHTTP), timoni.WithTransport(f.transport),
	)
}
