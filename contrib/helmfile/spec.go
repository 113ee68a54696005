package helmfile

import "github.com/davit/davit/manifest"

// The types here are the keys that are read. A field's key is its name, or its tag, with a small first letter.

// spec is a helmfile, or one of its parts or bases.
type spec struct {
	Bases, APIVersions                  []text
	Environments                        map[string]environmentSpec
	Values                              []entry
	Helmfiles                           []nested
	Repositories                        []repository
	HelmDefaults                        settings
	Templates                           map[string]releaseSpec
	DefaultInherit                      names
	Releases                            []releaseSpec
	CommonLabels                        map[string]string
	Namespace, KubeContext, KubeVersion string
	MissingFileHandler, LockFilePath    text
}

type environmentSpec struct {
	Values             []entry
	Secrets            []text
	KubeContext        string
	MissingFileHandler text
}

// nested is an item of "helmfiles", which may be its path alone.
type nested struct {
	Path   text
	Values []entry
	// Selectors are those of the parent unless they are given.
	Selectors          optional[[]text]
	SelectorsInherited bool
}

type repository struct {
	At                            manifest.Origin
	Name, URL, Username, Password string
	CaFile, CertFile, KeyFile     string
	OCI, SkipTLSVerify            bool
	PlainHTTP                     bool `key:"plainHttp"`
}

// settings are what a release may take from helmDefaults.
type settings struct {
	KubeContext, Keyring                                        string
	Wait, WaitForJobs, Atomic, RollbackOnFailure, CleanupOnFail optional[bool]
	CreateNamespace, Force, ForceConflicts, TakeOwnership       optional[bool]
	SkipCRDs, SkipDeps, Devel, Verify, InsecureSkipTLSVerify    optional[bool]
	PlainHTTP                                                   optional[bool] `key:"plainHttp"`
	Timeout, HistoryMax                                         optional[int]
	// These four ask for what davit does in any case: it reads each index anew, downloads no OpenAPI, and plans the
	// resources of a CRD that is still to come.
	SkipRefresh, DisableOpenAPIValidation, DisableValidation, DisableValidationOnInstall bool
}

type releaseSpec struct {
	At                                           manifest.Origin
	Settings                                     settings `key:",inline"`
	Name, Namespace, Chart, Version, Description string
	Labels                                       map[string]string
	Needs, APIVersions                           []text
	Installed                                    optional[bool]
	Condition, MissingFileHandler                text
	Values, ValuesTemplate, Secrets              []entry
	Set, SetString, SetTemplate                  []assignment
	ValuesPathPrefix, KubeVersion                string
	Inherit                                      parents

	InstalledTemplate, ConditionTemplate, WaitTemplate, VerifyTemplate text
}

type assignment struct {
	At                manifest.Origin
	Name, Value, File string
	Values            []string
}

type inheritance struct {
	Template text
	Except   []text
}

// names and parents are lists that may be written as their only item.
type (
	names   []text
	parents []inheritance
)

// text is a string and where it stands.
type text struct {
	Value string
	At    manifest.Origin
}

// entry is an item of "values": a file's name or pattern, or the values themselves.
type entry struct {
	At     manifest.Origin
	Path   string
	Inline manifest.Values
}

// optional tells a zero that is written from one that is not.
type optional[T any] struct {
	Value T
	Given bool
}

func (o optional[T]) or(fallback T) T {
	if o.Given {
		return o.Value
	}
	return fallback
}

// unsupported returns what to say of a key of helmfile's that is not read, and the value with which that key asks for
// nothing, if it is not false, zero or empty. For any other key the advice is empty.
func unsupported(key string) (advice, harmless string) {
	switch key {
	case "hooks":
		return "davit runs no command of a file: run it before or after, or make it a hook of the chart", ""
	case "postRenderer", "postRendererArgs":
		return "davit runs no command of a file", ""
	case "helmBinary", "kustomizeBinary", "args", "diffArgs", "syncArgs", "templateArgs":
		return "davit runs neither helm nor kustomize", ""
	case "jsonPatches", "strategicMergePatches", "transformers", "forceNamespace":
		return "change the chart's values, or name a kustomization as the chart", ""
	case "dependencies":
		return "make each a release, or a dependency of the chart", ""
	case "recreatePods":
		return "--restart rolls the pods", ""
	case "reuseValues":
		return "a release of a stack has only the values that its file gives", ""
	case "suppressDiff", "suppressOutputLineRegex":
		return "Secrets and decrypted values are always masked in a diff", ""
	case "passCredentials":
		return "a login is sent to its own host only", ""
	case "adopt":
		return "give takeOwnership, or --adopt", ""
	case "env":
		return "give set, with requiredEnv in a template", ""
	case "inherits":
		return "put what the files share in a base", ""
	case "cascade":
		return remove, "background"
	case "mergeStrategy":
		return "list the file that is to win last", "override"
	case "deleteWait":
		return remove, "true"
	case "deleteTimeout", "waitRetries", "enableDNS", "skipSchemaValidation", "syncReleaseLabels", "updateStrategy", "serverSide",
		"missingFileHandlerConfig", "forceGoGetter", "managed", "registryConfig", "unitTests", "trackMode":
		return remove, ""
	}
	return "", ""
}

const remove = "remove it"
