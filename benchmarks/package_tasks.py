"""A task for each of some published packages, written as their own manuals would write it.

Each function here has the name of its package. It returns a function of a vector, which gives one
number, and the vector at which to differentiate that. `packages.py` runs them.
"""

import numpy as np

TASKS = {}


def task(field):
    def register(make):
        TASKS[make.__name__] = field, make
        return make

    return register


@task("Solar power")
def pvlib():
    """A month's yield from a data frame of weather, in tilt, azimuth and albedo"""
    import pandas as pd
    from pvlib import irradiance, location, pvsystem, temperature

    site = location.Location(40.0, -105.0)
    times = pd.date_range("2024-06-01", periods=720, freq="h", tz="Etc/GMT+7")
    sun, weather = site.get_solarposition(times), site.get_clearsky(times, linke_turbidity=3)
    extra = irradiance.get_extra_radiation(times)

    def f(p):
        light = irradiance.get_total_irradiance(
            *(p[0], p[1], sun.apparent_zenith, sun.azimuth, weather.dni, weather.ghi, weather.dhi),
            dni_extra=extra,
            albedo=p[2],
            model="haydavies",
        )
        cell = temperature.faiman(light["poa_global"], 25.0, 2.0)
        return pvsystem.pvwatts_dc(light["poa_global"], cell, 1.0, -0.004).sum()

    return f, [35.0, 160.0, 0.2]


@task("Hydrology")
def pyet():
    """Penman's evaporation for a year of pandas Series, in the wind function and albedo"""
    import pandas as pd
    import pyet

    days = pd.date_range("2023-01-01", periods=365)
    season = pd.Series(np.sin(np.arange(365) * np.pi / 365), days)
    weather = {"tmean": 3 + 17 * season, "wind": 4 - season, "rs": 3 + 19 * season}

    def f(p):
        options = {"aw": p[0], "bw": p[1], "albedo": p[2], "elevation": p[3], "lat": 0.9}
        return pyet.penman(**weather, rh=85 - 20 * season, **options).sum()

    return f, [1.0, 0.537, 0.23, 120.0]


@task("Units")
def unyt():
    """The energy of a gas cloud, on ndarray subclasses with units, in its masses"""
    import unyt

    radii = np.linspace(1, 5, 20) * unyt.pc

    def f(p):
        masses = unyt.unyt_array(p, "Msun")
        speeds = np.sqrt(unyt.G * np.cumsum(masses) / radii).to("km/s")
        return (masses * speeds**2 / 2).sum().to_value("erg") / 1e42

    return f, np.linspace(1, 3, 20)


@task("Astronomy")
def astropy():
    """A black body's flux through a band, on Quantities, in temperature and scale"""
    from astropy import units
    from astropy.modeling.models import BlackBody

    band = np.linspace(400, 700, 200) * units.nm

    def f(p):
        star = BlackBody(temperature=p[0] * units.K, scale=p[1])
        return np.trapezoid(star(band), band).value

    return f, [5800.0, 2.0]


@task("Scattering")
def miepython():
    """Mie extinction by droplets, with Numba, in the complex index and radius"""
    import os

    os.environ["MIEPYTHON_USE_JIT"] = "1"
    import miepython

    wavelengths = np.linspace(0.4, 0.8, 5)

    def f(p):
        extinction, _, _, asymmetry = miepython.efficiencies(p[0] - 1j * p[1], p[2], wavelengths)
        return np.sum(extinction * (1 - asymmetry))

    return f, [1.33, 0.01, 1.1]


@task("Geophysics")
def empymod():
    """The electromagnetic response of a layered earth, with Numba, in its resistivities"""
    import empymod

    receivers = [np.linspace(500, 3000, 3), np.zeros(3), 200]

    def f(p):
        field = empymod.dipole([0, 0, 100], receivers, [0, 300, 1000, 1050], p, 1.0, verb=0)
        return np.sum(np.log(np.abs(field)))

    return f, [1e3, 0.3, 1.0, 50.0, 1.0]


@task("Economics")
def quantecon():
    """The cost of a linear-quadratic savings plan, in interest, discount and penalty"""
    from quantecon import LQ

    def f(p):
        dynamics = [[1 + p[0], -1.0], [0.0, 1.0]]
        plan = LQ(1.0, [[p[2], 0], [0, 0]], dynamics, [[-1.0], [0.0]], [[0.25], [0.0]], beta=p[1])
        cost, _, constant = plan.stationary_values()
        return cost.sum() + constant

    return f, [0.05, 0.95, 0.1]


@task("Optics")
def tmm():
    """The reflectance of a coating over the visible band, in its thicknesses"""
    import tmm

    def f(p):
        layers = [1, 1.38, 2.1 + 0.01j, 1.6, 1.52], [np.inf, *p, np.inf]
        return sum(tmm.coh_tmm("s", *layers, 0.3, colour)["R"] for colour in range(400, 700, 30))

    return f, [95.0, 120.0, 75.0]


@task("Fluid flow")
def fluids():
    """The pressure drop of a pipe with fittings, in diameter, roughness and flow"""
    import fluids

    def f(p):
        diameter, roughness, flow = p
        speed = flow / (np.pi * diameter**2 / 4)
        reynolds = fluids.Reynolds(V=speed, D=diameter, rho=998.0, mu=1e-3)
        friction = fluids.friction_factor(reynolds, eD=roughness / diameter)
        loss = fluids.K_from_f(friction, L=100.0, D=diameter) + fluids.entrance_sharp()
        loss += fluids.bend_rounded(Di=diameter, angle=90.0, fd=friction, rc=0.3)
        loss += fluids.contraction_sharp(Di1=0.2, Di2=diameter)
        return fluids.dP_from_K(loss, rho=998.0, V=speed)

    return f, [0.08, 5e-5, 0.01]


@task("Colour")
def colour():
    """The CIEDE2000 difference of a spectrum from a target, in the spectrum"""
    import colour

    shape = colour.SpectralShape(400, 700, 10)
    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"].copy().align(shape)
    daylight = colour.SDS_ILLUMINANTS["D65"].copy().align(shape)

    def f(p):
        spectrum = colour.SpectralDistribution(p, shape)
        xyz = colour.sd_to_XYZ(spectrum, observer, daylight, method="Integration")
        return colour.delta_E(colour.XYZ_to_Lab(xyz / 100), [60.0, 20.0, -10.0])

    return f, 0.4 + 0.3 * np.sin(np.linspace(0, 4, 31))


@task("Control")
def control():
    """The step response of a loop with a PID controller, in its gains"""
    import control

    plant, times = control.tf([1], [1, 3, 3, 1]), np.linspace(0, 10, 100)

    def f(p):
        loop = control.feedback(control.tf([p[2], p[0], p[1]], [0.1, 1, 0]) * plant)
        return np.sum((control.step_response(loop, times).outputs - 1) ** 2)

    return f, [2.0, 0.8, 1.0]


@task("Tracking")
def filterpy():
    """A Kalman filter's likelihood over 50 steps, in its noise levels"""
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    positions = np.arange(50) + np.random.default_rng(0).normal(size=50)

    def f(p):
        tracker, total = KalmanFilter(dim_x=2, dim_z=1), 0.0
        tracker.F, tracker.H = np.array([[1.0, 1], [0, 1]]), np.array([[1.0, 0]])
        tracker.R, tracker.Q = tracker.R * p[0], Q_discrete_white_noise(2, dt=1.0, var=p[1])
        for position in positions:
            tracker.predict()
            tracker.update(position)
            total += tracker.log_likelihood
        return total

    return f, [1.5, 0.02]


@task("Geodesy")
def pymap3d():
    """The elevation of satellites and a geodesic's length, in the observer's place"""
    import pymap3d
    from pymap3d.vincenty import vdist

    longitudes = np.linspace(-100, -60, 100)

    def f(p):
        _, elevation, _ = pymap3d.geodetic2aer(0 * longitudes, longitudes, 3.6e7, *p)
        return elevation.mean() + vdist(p[0], p[1], 51.5, 0.0)[0] / 1e5

    return f, [42.0, -82.0, 200.0]


@task("Cosmology")
def colossus():
    """Distances and the age of the universe, by SciPy's quadrature, in H0 and densities"""
    from colossus.cosmology import cosmology

    redshifts = np.array([0.5, 1.0, 2.0])

    def f(p):
        options = {"Ob0": 0.049, "sigma8": 0.81, "ns": 0.96, "persistence": ""}
        model = cosmology.Cosmology("mine", H0=p[0], Om0=p[1], interpolation=False, **options)
        return np.sum(model.distanceModulus(redshifts)) + model.age(0.0)

    return f, [68.0, 0.31]


@task("Robotics")
def modern_robotics():
    """The torques of a three-link arm, in its angles and speeds"""
    import modern_robotics

    links = [np.eye(4) + np.eye(4, k=3) * length for length in (0.1, 0.4, 0.4, 0.1)]
    inertias = [np.diag([0.1, 0.2, 0.1, mass, mass, mass]) for mass in (3.7, 8.4, 2.3)]
    screws = np.array([[0, 0, 1, 0, -0.1, 0], [0, 1, 0, 0, 0, 0.5], [0, 1, 0, 0, 0, 0.9]]).T

    def f(p):
        loads = np.ones(3), np.array([0, 0, -9.8]), np.ones(6)
        torques = modern_robotics.InverseDynamics(p[:3], p[3:], *loads, links, inertias, screws)
        return np.sum(torques**2)

    return f, [0.1, 0.2, 0.3, 0.5, -0.4, 0.2]


@task("Finance")
def numpy_financial():
    """A project's rate of return and present value, in its cash flows"""
    import numpy_financial as npf

    def f(p):
        return 100 * npf.irr(p) + npf.npv(0.05, p) + npf.pmt(npf.mirr(p, 0.1, 0.12), 10, p[0])

    return f, [-100.0, 39.0, 59.0, 55.0, 20.0]


@task("Magnetism")
def magpylib():
    """The field of a tilted magnet and a coil, in size, angle and current"""
    import magpylib

    sensors = np.linspace([-0.02, 0.01, 0.02], [0.02, 0.01, 0.03], 50)

    def f(p):
        magnet = magpylib.magnet.Cuboid(polarization=(0, 0, 1), dimension=p[:3])
        magnet.rotate_from_angax(p[3], "y")
        coil = magpylib.current.Circle(current=p[4], diameter=p[5])
        return np.sum(magpylib.getB([magnet, coil], sensors, sumup=True) ** 2)

    return f, [0.01, 0.012, 0.008, 20.0, 100.0, 0.03]


@task("Microwaves")
def skrf():
    """The reflection of a matching network over a band, in its components"""
    import skrf

    line = skrf.media.DefinedGammaZ0(skrf.Frequency(0.8, 1.2, 101, "GHz"))
    load = line.resistor(200) ** line.short()

    def f(p):
        network = line.inductor(p[0] * 1e-9) ** line.shunt_capacitor(p[1] * 1e-12) ** load
        return np.mean(network.s_mag**2)

    return f, [12.0, 1.2]


@task("Materials")
def ase():
    """The energy of a copper cluster by effective medium theory, in its positions"""
    from ase import Atoms
    from ase.calculators.emt import EMT
    from ase.cluster import Icosahedron

    def f(p):
        return Atoms("Cu13", p.reshape(13, 3), calculator=EMT()).get_potential_energy()

    return f, Icosahedron("Cu", 2).positions.ravel() + 0.05 * np.sin(np.arange(39))


@task("Finite elements")
def skfem():
    """The heat in a plate, by sparse assembly and a solve, in its conductivity"""
    import skfem
    from skfem.helpers import dot, grad

    basis = skfem.Basis(skfem.MeshTri().refined(5), skfem.ElementTriP1())
    source = skfem.LinearForm(lambda v, w: v).assemble(basis)

    def f(p):
        def conduction(u, v, w):
            return (p[0] + p[1] * w.x[0] + p[2] * w.x[1] ** 2) * dot(grad(u), grad(v))

        stiffness = skfem.BilinearForm(conduction).assemble(basis)
        return source @ skfem.solve(*skfem.condense(stiffness, source, D=basis.get_dofs()))

    return f, [1.0, 0.5, 2.0]


@task("Steam tables")
def iapws():
    """The work of a turbine, by SciPy's root finders, in its pressures and temperature"""
    from iapws import IAPWS97

    def f(p):
        inlet = IAPWS97(P=p[0], T=p[1])
        return inlet.h - IAPWS97(P=p[2], s=inlet.s).h

    return f, [8.0, 800.0, 1.5]


@task("Groundwater")
def pastas():
    """The misfit of a well's response to rain, from pandas Series, in its parameters"""
    import pandas as pd
    import pastas

    pastas.set_log_level("ERROR")
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=1000)
    rain = pd.Series(rng.exponential(2e-3, 1000), days, name="rain")
    evaporation = pd.Series(1e-3 * (1.1 + np.sin(np.arange(1000) / 58)), days, name="evaporation")
    model = pastas.Model(pd.Series(rng.normal(5, 0.1, 100), days[::10], name="head"))
    pastas.RechargeModel(model, rain, evaporation, rfunc=pastas.Gamma(), name="recharge")

    def f(p):
        return (model.residuals(p) ** 2).sum()

    return f, [300.0, 1.5, 40.0, -0.9, 4.8]


@task("Orbits")
def skyfield():
    """Where a comet is seen along its Kepler orbit, in its position and velocity"""
    from skyfield.keplerlib import propagate

    days = np.linspace(10, 300, 30)

    def f(p):
        positions, _ = propagate(p[:3], p[3:], 0.0, days, 2.959e-4)
        return np.sum(np.arctan2(positions[1], positions[0] + 5))

    return f, [1.0, 0.2, 0.1, -0.003, 0.019, 0.002]


@task("Batteries")
def impedance():
    """The misfit of an equivalent circuit to a spectrum, in its elements"""
    from impedance.models.circuits.elements import CPE, R, Wo, p, s

    hertz = np.logspace(-2, 4, 60)

    def f(q):
        branch = s([R([q[1]], hertz), Wo([q[2], q[3]], hertz)])
        return np.sum(np.abs(s([R([q[0]], hertz), p([branch, CPE([q[4], q[5]], hertz)])])))

    return f, [0.02, 0.01, 0.05, 100.0, 3.0, 0.9]


@task("Structures")
def anastruct():
    """The sway of a portal frame, in its stiffnesses, height and load"""
    from anastruct import SystemElements

    def f(p):
        frame = SystemElements()
        frame.add_element([[0, 0], [0, 4]], EA=15000, EI=p[0])
        frame.add_element([[0, 4], [5, 4]], EA=15000, EI=p[1])
        frame.add_element([[5, 4], [5, 0]], EA=15000, EI=p[0])
        frame.add_support_fixed([1, 4])
        frame.point_load(2, Fx=p[2])
        frame.q_load(q=-p[3], element_id=2)
        frame.solve()
        return frame.get_node_displacements(2)["ux"]

    return f, [5000.0, 8000.0, 30.0, 10.0]


@task("Wind power")
def windpowerlib():
    """A turbine's yield from pandas Series, in hub height and ground roughness"""
    import pandas as pd
    from windpowerlib import power_output, wind_speed

    wind = pd.Series(6 * np.random.default_rng(0).weibull(2, 8760))
    speeds = pd.Series(np.arange(26.0))
    power = 2 / (1 + np.exp(9 - speeds))

    def f(p):
        at_hub = wind_speed.logarithmic_profile(wind, 10, p[0], p[1])
        return power_output.power_curve(at_hub, speeds, power).sum()

    return f, [100.0, 0.15]
