package spring

import (
	"crypto/tls"
	"crypto/x509"
)

// readTLS reads the keys under ssl. The bundle is the value of ssl.bundle, which
// replaces the stores.
func readTLS(ssl key, bundle string) *tls.Config {
	c := &tls.Config{}
	if bundle != "" {
		readBundle(ssl.at("bundle"), bundle, c)
		for _, name := range []string{"algorithm", "key-store", "trust-store"} {
			ssl.at(name).ignore("ssl.bundle is set")
		}
	} else {
		storeAt := func(name string) store {
			return store{location: ssl.at(name), kind: ssl.at(name + "-type"), password: ssl.at(name + "-password")}
		}
		readProtocol(ssl.at("algorithm"), c)
		storeAt("key-store").readIdentity("", "", c)
		storeAt("trust-store").readRoots(c)
	}

	validate, verifyName := ssl.at("validate-server-certificate"), or(ssl.at("verify-hostname").flag(), true)
	switch {
	case or(validate.flag(), true):
	case bundle != "" || c.RootCAs != nil:
		validate.ignore("with a bundle or a trust-store, the broker's certificate is checked")
	default:
		validate.warn("the broker's certificate is not checked, so anyone on the network can pose as the broker")
		c.InsecureSkipVerify = true
		return c
	}
	if !verifyName {
		c.InsecureSkipVerify, c.VerifyConnection = true, verifyChain(c.RootCAs)
	}
	return c
}

func readProtocol(protocol key, c *tls.Config) {
	switch protocol.word() {
	case "", "tls", "tlsv1.2":
	case "tlsv1.3":
		c.MinVersion = tls.VersionTLS13
	default:
		protocol.ignore("TLS 1.2 or 1.3 is used")
	}
}

// verifyChain checks all that crypto/tls would, but for the host's name.
func verifyChain(roots *x509.CertPool) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		intermediates := x509.NewCertPool()
		for _, certificate := range state.PeerCertificates[1:] {
			intermediates.AddCert(certificate)
		}
		_, err := state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
		return err
	}
}
