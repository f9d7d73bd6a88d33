/* FMI 2 co-simulation around an exported controller. It ticks at the start of a step, whenever a tick is due. */
#include <stdlib.h>

#include "fmi2Functions.h"

/* Value references: the readings, the commands, the status, and then the parameters. */
enum { STATUS = READINGS + COMMANDS, TAKES_OVER, APPLIED, VARIABLES = APPLIED + COMMANDS };

typedef struct {
    double values[VARIABLES], start_time, ticks;
    controller_state state;
    fmi2CallbackLogger logger;
    fmi2ComponentEnvironment environment;
} Instance;

static fmi2Status refuse(fmi2Component c, const char *reason) {
    Instance *fmu = c;
    if (fmu && fmu->logger) fmu->logger(fmu->environment, "controller", fmi2Error, "logStatusError", reason);
    return fmi2Error;
}

const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }
const char *fmi2GetVersion(void) { return fmi2Version; }

fmi2Status fmi2Reset(fmi2Component c) {
    static const double starts[VARIABLES] = STARTS;
    Instance *fmu = c;
    memcpy(fmu->values, starts, sizeof starts);
    memset(&fmu->state, 0, sizeof fmu->state);
    fmu->ticks = 0;
    return fmi2OK;
}

fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid, fmi2String resources,
                              const fmi2CallbackFunctions *functions, fmi2Boolean visible, fmi2Boolean logging) {
    if (type != fmi2CoSimulation || !guid || strcmp(guid, GUID) || controller_self_test()) return NULL;
    Instance *fmu = calloc(1, sizeof *fmu);
    if (!fmu) return NULL;
    if (functions) fmu->logger = functions->logger, fmu->environment = functions->componentEnvironment;
    fmi2Reset(fmu);
    return fmu;
}

void fmi2FreeInstance(fmi2Component c) { free(c); }

fmi2Status fmi2ExitInitializationMode(fmi2Component c) {
    Instance *fmu = c;
    float values[COMMANDS];
    controller_commands applied;
    if (!fmu->values[TAKES_OVER]) return fmi2OK;
    for (int i = 0; i < COMMANDS; ++i) fmu->values[READINGS + i] = values[i] = (float)fmu->values[APPLIED + i];
    memcpy(&applied, values, sizeof applied);
    return controller_take_over(&applied, &fmu->state) ? refuse(c, "An applied command is not finite.") : fmi2OK;
}

fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step, fmi2Boolean no_rollback) {
    Instance *fmu = c;
    float given[READINGS], found[COMMANDS];
    controller_readings readings;
    controller_commands commands;
    if (step > 1.001 * CONTROLLER_DT) return refuse(c, "A step must be no longer than the controller's dt.");
    if (!fmu->ticks) fmu->start_time = time;
    if (time < fmu->start_time + (fmu->ticks - 0.001) * CONTROLLER_DT) return fmi2OK;
    for (int i = 0; i < READINGS; ++i) given[i] = (float)fmu->values[i];
    memcpy(&readings, given, sizeof readings);
    fmu->values[STATUS] = controller_act(&readings, &fmu->state, &commands);
    memcpy(found, &commands, sizeof found);
    for (int i = 0; i < COMMANDS; ++i) fmu->values[READINGS + i] = found[i];
    fmu->ticks += 1;
    return fmi2OK;
}

#define ACCESSORS(Type)                                                                                          \
    fmi2Status fmi2Get##Type(fmi2Component c, const fmi2ValueReference at[], size_t count, fmi2##Type values[]) { \
        for (size_t i = 0; i < count; ++i) {                                                                     \
            if (at[i] >= VARIABLES) return refuse(c, "There is no such variable.");                              \
            values[i] = (fmi2##Type)((Instance *)c)->values[at[i]];                                              \
        }                                                                                                        \
        return fmi2OK;                                                                                           \
    }                                                                                                            \
    fmi2Status fmi2Set##Type(fmi2Component c, const fmi2ValueReference at[], size_t count,                       \
                             const fmi2##Type values[]) {                                                        \
        for (size_t i = 0; i < count; ++i) {                                                                     \
            if (at[i] >= VARIABLES) return refuse(c, "There is no such variable.");                              \
            ((Instance *)c)->values[at[i]] = values[i];                                                          \
        }                                                                                                        \
        return fmi2OK;                                                                                           \
    }
ACCESSORS(Real)
ACCESSORS(Integer)

#define NOTHING_TO_DO(name, ...) fmi2Status name(__VA_ARGS__) { return fmi2OK; }
NOTHING_TO_DO(fmi2SetDebugLogging, fmi2Component c, fmi2Boolean on, size_t count, const fmi2String categories[])
NOTHING_TO_DO(fmi2SetupExperiment, fmi2Component c, fmi2Boolean a, fmi2Real b, fmi2Real t, fmi2Boolean d, fmi2Real e)
NOTHING_TO_DO(fmi2EnterInitializationMode, fmi2Component c)
NOTHING_TO_DO(fmi2Terminate, fmi2Component c)

#define NONE_OF_ITS_KIND(name, Type)                                                               \
    fmi2Status name(fmi2Component c, const fmi2ValueReference at[], size_t count, Type values[]) { \
        return count ? refuse(c, "There is no such variable.") : fmi2OK;                           \
    }
NONE_OF_ITS_KIND(fmi2GetBoolean, fmi2Boolean)
NONE_OF_ITS_KIND(fmi2SetBoolean, const fmi2Boolean)
NONE_OF_ITS_KIND(fmi2GetString, fmi2String)
NONE_OF_ITS_KIND(fmi2SetString, const fmi2String)

#define NO_STATUS(name, Type) fmi2Status name(fmi2Component c, const fmi2StatusKind kind, Type *x) { return fmi2Discard; }
NO_STATUS(fmi2GetStatus, fmi2Status)
NO_STATUS(fmi2GetRealStatus, fmi2Real)
NO_STATUS(fmi2GetIntegerStatus, fmi2Integer)
NO_STATUS(fmi2GetBooleanStatus, fmi2Boolean)
NO_STATUS(fmi2GetStringStatus, fmi2String)

#define UNSUPPORTED(name, ...) fmi2Status name(__VA_ARGS__) { return refuse(c, #name " is not supported."); }
UNSUPPORTED(fmi2CancelStep, fmi2Component c)
UNSUPPORTED(fmi2GetFMUstate, fmi2Component c, fmi2FMUstate *state)
UNSUPPORTED(fmi2SetFMUstate, fmi2Component c, fmi2FMUstate state)
UNSUPPORTED(fmi2FreeFMUstate, fmi2Component c, fmi2FMUstate *state)
UNSUPPORTED(fmi2SerializedFMUstateSize, fmi2Component c, fmi2FMUstate state, size_t *size)
UNSUPPORTED(fmi2SerializeFMUstate, fmi2Component c, fmi2FMUstate state, fmi2Byte bytes[], size_t size)
UNSUPPORTED(fmi2DeSerializeFMUstate, fmi2Component c, const fmi2Byte bytes[], size_t size, fmi2FMUstate *state)
UNSUPPORTED(fmi2SetRealInputDerivatives, fmi2Component c, const fmi2ValueReference at[], size_t count,
            const fmi2Integer orders[], const fmi2Real values[])
UNSUPPORTED(fmi2GetRealOutputDerivatives, fmi2Component c, const fmi2ValueReference at[], size_t count,
            const fmi2Integer orders[], fmi2Real values[])
UNSUPPORTED(fmi2GetDirectionalDerivative, fmi2Component c, const fmi2ValueReference unknowns[], size_t rows,
            const fmi2ValueReference knowns[], size_t columns, const fmi2Real seeds[], fmi2Real values[])
