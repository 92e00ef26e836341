package cell

import (
	"fmt"
	"os"
	"strings"

	"github.com/ciresk/ciresk/cas/client"
	"github.com/ciresk/ciresk/execution/upstream"
	"github.com/ciresk/ciresk/frontend/api"
	"github.com/ciresk/ciresk/frontend/auth"
)

type upstreamConfig struct {
	Storage   *storageConfig   `yaml:"storage"`
	Execution *executionConfig `yaml:"execution"`
}

// A connection says how to reach another REAPI server.
type connection struct {
	Address   string            `yaml:"address"`
	Instance  string            `yaml:"instance"`
	CA        string            `yaml:"ca"`
	Cert      string            `yaml:"cert"`
	Key       string            `yaml:"key"`
	TokenFile string            `yaml:"token_file"`
	Headers   map[string]string `yaml:"headers"`
}

type executionConfig struct {
	Connection      connection        `yaml:",inline"`
	Platform        map[string]string `yaml:"platform"`
	OfflinePlatform map[string]string `yaml:"offline_platform"`
	Labels          []string          `yaml:"labels"`
	Env             map[string]string `yaml:"env"`
	Arch            string            `yaml:"arch"`
	CPUs            float64           `yaml:"cpus"`
	Isolated        bool              `yaml:"isolated"`
	Images          bool              `yaml:"images"`
}

// secretFiles are the connections' credentials.
func (u upstreamConfig) secretFiles() (files []string) {
	if s := u.Storage; s != nil {
		files = append(files, s.Connection.Key, s.Connection.TokenFile, s.SecretFile)
	}
	if e := u.Execution; e != nil {
		files = append(files, e.Connection.Key, e.Connection.TokenFile)
	}
	return files
}

// dial returns a client that closes with the cell. Where names the settings in an error.
func (c *cell) dial(where string, to connection) (_ *client.Client, err error) {
	var token []byte
	if to.TokenFile != "" {
		if token, err = os.ReadFile(c.config.path(to.TokenFile)); err != nil {
			return nil, api.Errorf(api.CodeUsage, "%s.token_file: %v", where, err)
		}
	}
	remote, err := client.Dial(client.Config{
		Address: to.Address, Instance: to.Instance, Headers: to.Headers,
		Token:  strings.TrimSpace(strings.TrimPrefix(string(token), "\ufeff")),
		CAFile: c.config.path(to.CA), CertFile: c.config.path(to.Cert), KeyFile: c.config.path(to.Key),
	})
	if err != nil {
		return nil, api.Errorf(api.CodeUsage, "%s: %v", where, err)
	}
	c.onClose(remote.Close)
	return remote, nil
}

// useCluster sends tasks to the upstream cluster, if there is one.
func (c *cell) useCluster() error {
	e := c.config.Upstream.Execution
	if e == nil {
		return nil
	}
	if !(e.CPUs >= 0 && e.CPUs <= 1<<16) {
		return api.Errorf(api.CodeUsage, "upstream.execution.cpus: %g is not a number of vCPUs", e.CPUs)
	}
	remote, err := c.dial("upstream.execution", e.Connection)
	if err != nil {
		return err
	}
	c.executor = upstream.New(c.storage, remote, upstream.Options{
		Identity: fmt.Sprintf("%s/%s", e.Connection.Address, e.Connection.Instance), Organization: auth.DefaultOrg,
		Platform: e.Platform, OfflinePlatform: e.OfflinePlatform, Labels: e.Labels, Env: e.Env,
		Arch: e.Arch, CPUs: e.CPUs, Isolated: e.Isolated, Images: e.Images, Log: c.log,
	})
	return nil
}
