"""Pictures of results. Each function takes a result and a matplotlib axis, computes nothing, and returns the axis."""

from jbias.plot._audit import audit_control as audit_control
from jbias.plot._audit import audit_curves as audit_curves
from jbias.plot._audit import audit_remedies as audit_remedies
from jbias.plot._effective import phase_diagram as phase_diagram
from jbias.plot._effective import risk_curves as risk_curves
from jbias.plot._flows import debias_time as debias_time
from jbias.plot._flows import flow as flow
from jbias.plot._flows import forecast as forecast
from jbias.plot._flows import path_losses as path_losses
from jbias.plot._landscape import critical_points as critical_points
from jbias.plot._landscape import predictors as predictors
from jbias.plot._landscape import zone_map as zone_map
from jbias.plot._least_squares import adverse_zone as adverse_zone
from jbias.plot._least_squares import bounds as bounds
from jbias.plot._least_squares import curve_distance as curve_distance
from jbias.plot._least_squares import tradeoff as tradeoff
from jbias.plot._least_squares import weight_path as weight_path
from jbias.plot._spectra import spectral_density as spectral_density
from jbias.plot._training import curves as curves
from jbias.plot._training import overcost as overcost
from jbias.plot._zones import zone_slice as zone_slice
from jbias.plot._zones import zones as zones
